#include "parallel/self_test/samples.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "model/core/random.hpp"

namespace lockstep::self_test {
namespace {

template <class Number>
std::vector<double> download_as_doubles(const ExecSpace& space, const Grid& dense) {
  std::vector<Number> numbers(dense.rows * dense.columns);
  download(space, static_cast<const Number*>(dense.data), numbers);
  return {numbers.begin(), numbers.end()};
}

bool are_small_enough(const Trial& trial, const std::vector<Sample>& samples) {
  constexpr Index most_bytes = Index{32} << 20;
  constexpr Index most_compared = Index{1} << 20;
  Index bytes = 0;
  for (const Sample& sample : samples) {
    const Index elements = sample.copy.rows * sample.copy.columns;
    bytes += elements * sample.copy.element_bytes();
    if (sample.argument->is_result() && elements > most_compared) return false;
  }
  return std::max(bytes, trial.twin_bytes_per_row * samples.front().copy.rows) <= most_bytes;
}

}  // namespace

std::vector<std::int32_t> sampled_lines(Index extent, int thinning) {
  const auto eighth = static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(extent / 8)));
  const Index block = std::clamp<Index>(eighth, 1, 64) << thinning;
  const RandomStream offsets(extent);
  std::vector<std::int32_t> lines;
  lines.reserve(ceil_div(extent, block) + 1);
  for (Index number = 0; number * block < extent; ++number) {
    // Half of the lines are at the edges of tiles, and the others anywhere.
    Index offset = number % 4 == 0 ? 0 : block - 1;
    if (number % 4 == 1 || number % 4 == 2)
      offset = static_cast<Index>(offsets.bits(number) % block);
    lines.push_back(static_cast<std::int32_t>(std::min(number * block + offset, extent - 1)));
  }
  if (lines.back() != extent - 1) lines.push_back(static_cast<std::int32_t>(extent - 1));
  return lines;
}

Sample::Sample(const Argument& of, int thinning) : argument(&of), copy(of.grid) {
  if (of.rows != Follows::nothing || !of.is_cut()) {
    rows = sampled_lines(copy.rows, thinning);
    copy.rows = std::ssize(rows);
  }
  if (of.columns != Follows::nothing) {
    columns = sampled_lines(copy.columns, thinning);
    copy.columns = std::ssize(columns);
  }
  copy.stride = copy.columns;
}

void Sample::carve(Carver& memory) {
  copy.data = memory.array<std::byte>(copy.rows * copy.columns * copy.element_bytes());
  lines = memory.array<std::int32_t>(std::ssize(rows) + std::ssize(columns));
}

void Sample::take(const ExecSpace& space) const {
  std::vector<std::int32_t> both = rows;
  both.insert(both.end(), columns.begin(), columns.end());
  upload(space, both, lines);
  inspection::copy_sample(space, argument->grid, rows.empty() ? nullptr : lines,
                          columns.empty() ? nullptr : lines + rows.size(), copy);
}

std::vector<double> Sample::values(const ExecSpace& space) const {
  if (copy.element == Element::fp32) return download_as_doubles<float>(space, copy);
  if (copy.element == Element::int32) return download_as_doubles<std::int32_t>(space, copy);
  if (copy.element == Element::int64) {
    std::vector<double> sums = download_as_doubles<Fixed>(space, copy);
    for (double& sum : sums) sum /= fixed_units;
    return sums;
  }
  std::vector<double> narrow = download_as_doubles<std::uint16_t>(space, copy);
  for (double& value : narrow) {
    const auto bits = static_cast<std::uint16_t>(value);
    value = copy.element == Element::bf16 ? from_bf16(bits) : from_fp16(bits);
  }
  return narrow;
}

std::string Sample::place_of(Index number) const {
  const Index row = number / copy.columns;
  const Index column = number % copy.columns;
  return fmt::format("{}[{}, {}]", argument->name, rows.empty() ? row : rows[row],
                     columns.empty() ? column : columns[column]);
}

std::vector<Sample> samples_of(const Trial& trial) {
  constexpr int most_thinning = 16;
  for (int thinning = 0;; ++thinning) {
    std::vector<Sample> samples;
    for (const Argument* argument : trial.arguments()) {
      if (argument->is_result() || argument->is_cut()) samples.emplace_back(*argument, thinning);
    }
    if (samples.empty() || thinning == most_thinning || are_small_enough(trial, samples)) {
      return samples;
    }
  }
}

}  // namespace lockstep::self_test
