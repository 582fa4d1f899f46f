#include "parallel/self_test/examiner.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace lockstep::self_test {
namespace {

using inspection::Survey;

/// The most by which two neighbouring values of a 16-bit type differ. Results that differ in their
/// last fp32 bits may round to such neighbours.
double rounding_step(Element element, double value) {
  if (element == Element::bf16) return 0x1p-7 * std::abs(value);
  return element == Element::fp16 ? std::max(0x1p-10 * std::abs(value), 0x1p-24) : 0;
}

/// What rounding to the result's type may do. It is no part of the slack, which is for sums.
double rounding_of(const Argument& result, double value) {
  const double addend = result.tolerance.late_addend;
  const Element element = result.grid.element;
  const double before_addend =
      addend > 0 ? rounding_step(element, std::abs(value) + addend) / 2 : 0;
  return rounding_step(element, value) + before_addend;
}

Expectation expectation_of(const Argument& result, std::vector<double> values) {
  const Tolerance& tolerance = result.tolerance;
  std::vector<double> slack(values.size());
  std::ranges::transform(values, slack.begin(), [&](double value) {
    const double own = std::isfinite(value) ? std::abs(value) : 0;
    return tolerance.spread * (tolerance.typical + own);
  });
  return {std::move(values), std::move(slack)};
}

/// Returns the largest share of its slack that an element has used.
double require_close(const Sample& sample, const std::vector<double>& found,
                     const Expectation& wanted) {
  double closest = 0;
  for (Index i = 0; i < std::ssize(found); ++i) {
    const double value = wanted.values[i];
    if (found[i] == value) continue;
    const double slack = wanted.slack[i];
    const double rounding = slack > 0 ? rounding_of(*sample.argument, value) : 0;
    const double excess = std::abs(found[i] - value) - rounding;
    if (!(excess <= slack)) {
      throw Error(fmt::format("{} is {:.9g}, but the portable kernel has {:.9g} and allows {:.2g}",
                              sample.place_of(i), found[i], value, slack + rounding));
    }
    closest = std::max(closest, excess / slack);
  }
  return closest;
}

std::vector<const Sample*> results_among(const std::vector<Sample>& samples) {
  std::vector<const Sample*> results;
  for (const Sample& sample : samples) {
    if (sample.argument->is_result()) results.push_back(&sample);
  }
  return results;
}

}  // namespace

Examiner::Examiner(const ExecSpace& space, const Kernels& tuned, Setting setting,
                   std::span<std::byte> free_memory)
    : space_(space),
      tuned_(tuned),
      setting_(std::move(setting)),
      free_memory_(free_memory),
      survey_(Buffer::on_device("self-test", sizeof(Survey))) {}

void Examiner::examine(const Trial& trial, const Call& call) {
  if (!seen_.insert(trial.signature()).second) return;
  try {
    try_call(trial, call);
  } catch (const std::exception& fault) {
    throw Fault(fmt::format("the kernel {} ({}): {}", trial.kernel(), trial.shape(), fault.what()));
  }
}

void Examiner::try_call(const Trial& trial, const Call& call) {
  const Arguments arguments = trial.arguments();
  std::vector<Sample> samples = samples_of(trial);
  const std::vector<const Sample*> results = results_among(samples);
  if (results.empty()) return;
  Carver counter;
  for (Sample& sample : samples) sample.carve(counter);
  Carver memory = room(counter.used());
  for (Sample& sample : samples) sample.carve(memory);

  std::vector<Grid> surroundings;
  for (const Argument* argument : arguments) {
    if (!argument->may_change()) continue;
    std::ranges::copy(surroundings_of(argument->grid), std::back_inserter(surroundings));
  }
  for (const Grid& grid : surroundings) inspection::fill_pattern(space_, grid, {});
  fill(arguments, false);
  if (trial.prepare) {
    trial.prepare(space_, tuned_);
    fill(arguments, true);
  }
  const std::uint64_t untouched = survey(surroundings).checksum;

  call(tuned_);
  const std::vector<std::uint64_t> checksums = checksums_of(results);
  std::vector<std::vector<double>> found;
  found.reserve(results.size());
  for (const Sample* result : results) {
    result->take(space_);
    found.push_back(result->values(space_));
  }
  // One result may lie in the surroundings of another, so they are put back first.
  fill(arguments, true);
  if (survey(surroundings).checksum != untouched) throw Error("it writes outside its results");

  if (!trial.own_twin) {
    for (const Sample& sample : samples) {
      if (sample.argument->is_cut()) sample.take(space_);
    }
  }
  call(tuned_);
  const std::vector<std::uint64_t> repeated = checksums_of(results);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (repeated[i] == checksums[i]) continue;
    throw Error(fmt::format("two runs give {} different bits", results[i]->argument->name));
  }

  const std::vector<Expectation> wanted =
      trial.own_twin
          ? trial.own_twin(space_, std::bind_front(&Examiner::room, this), results.front()->rows)
          : ask_twin(trial, call, samples);
  double& closest = findings_.closest[trial.kernel()];
  for (std::size_t i = 0; i < results.size(); ++i) {
    closest = std::max(closest, require_close(*results[i], found[i], wanted[i]));
    const Argument& result = *results[i]->argument;
    const bool is_wholly_known = !result.is_cut() && result.tolerance.spread == 0;
    if (is_wholly_known && survey({result.grid}).checksum != checksums[i]) {
      throw Error(fmt::format("{} lacks the bits of the portable kernel's", result.name));
    }
  }
  ++findings_.shapes;
}

std::vector<Expectation> Examiner::ask_twin(const Trial& trial, const Call& call,
                                            const std::vector<Sample>& samples) const {
  Arguments in_place = trial.arguments();
  std::erase_if(in_place, std::mem_fn(&Argument::is_cut));
  fill(in_place, true);
  for (const Sample& sample : samples) {
    if (sample.argument->is_cut()) sample.argument->replace(sample.copy);
  }
  if (trial.narrow) trial.narrow(space_);
  call(portable_kernels());
  std::vector<Expectation> wanted;
  for (const Sample* result : results_among(samples)) {
    if (!result->argument->is_cut()) result->take(space_);
    wanted.push_back(expectation_of(*result->argument, result->values(space_)));
  }
  return wanted;
}

std::vector<Grid> Examiner::surroundings_of(const Grid& grid) const {
  std::byte* first = grid.address(0, 0);
  std::byte* end = grid.address(grid.rows - 1, grid.columns);
  const std::byte* free_end = free_memory_.data() + free_memory_.size();
  if (std::less<>()(first, free_memory_.data()) || std::less<>()(free_end, end)) return {};
  const Index size = grid.element_bytes();
  const Index margin = 64 + (grid.rows > 1 ? grid.stride : 0);
  const Index before = std::min(margin, (first - free_memory_.data()) / size);
  const Index after = std::min(margin, (free_end - end) / size);
  return {{first - before * size, grid.element, 1, before, before},
          {grid.address(0, grid.columns), grid.element, grid.rows - 1, grid.stride - grid.columns,
           grid.stride},
          {end, grid.element, 1, after, after}};
}

void Examiner::fill(const Arguments& arguments, bool only_changed) const {
  using Role = Argument::Role;
  for (const Argument* argument : arguments) {
    if (argument->role == Role::written || argument->role == Role::scratch) {
      inspection::fill_poison(space_, argument->grid);
    }
  }
  for (const Argument* argument : arguments) {
    const Role role = argument->role;
    if (role != Role::read && role != Role::consumed && role != Role::updated) continue;
    const auto changes_it = [&](const Argument* other) {
      return other->may_change() && other->grid.data == argument->grid.data;
    };
    if (only_changed && std::ranges::none_of(arguments, changes_it)) continue;
    inspection::fill_pattern(space_, argument->grid, argument->pattern);
  }
}

Survey Examiner::survey(const std::vector<Grid>& grids) const {
  auto* on_device = reinterpret_cast<Survey*>(survey_.data());
  Survey total;
  upload_bytes(space_, &total, on_device, sizeof total);
  for (const Grid& grid : grids) inspection::add_to_survey(space_, grid, on_device);
  download_bytes(space_, on_device, &total, sizeof total);
  return total;
}

std::vector<std::uint64_t> Examiner::checksums_of(const std::vector<const Sample*>& results) const {
  std::vector<std::uint64_t> checksums;
  checksums.reserve(results.size());
  for (const Sample* sample : results) {
    const Argument& result = *sample->argument;
    const auto [checksum, first_nan] = survey({result.grid});
    if (first_nan != Survey::none) {
      throw Error(fmt::format("{}[{}, {}] is not written, or is not a number", result.name,
                              first_nan / result.grid.columns, first_nan % result.grid.columns));
    }
    checksums.push_back(checksum);
  }
  return checksums;
}

Carver Examiner::room(Index bytes) {
  if (bytes > room_bytes_) {
    room_.reset();
    room_ = Buffer::on_device("self-test", bytes);
    room_bytes_ = bytes;
  }
  return {room_.value().data(), bytes};
}

}  // namespace lockstep::self_test
