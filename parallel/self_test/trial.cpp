#include "parallel/self_test/trial.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>

namespace lockstep::self_test {
namespace {

/// Samples are of rows, so a long array is folded.
Index folded_width(Index count) { return std::gcd(count, Index{1024}); }

}  // namespace

Argument& Trial::add(const char* name, Role role, const Grid& grid,
                     std::function<void(const Grid&)> replace) {
  const auto seed = static_cast<std::uint32_t>(arguments_.size() + 1);
  return arguments_.emplace_back(Argument{name, role, grid, std::move(replace), {seed}});
}

Argument& Trial::add(const char* name, Role role, Matrix& matrix) {
  return add(name, role, Grid::of(matrix), [&matrix](const Grid& other) {
    matrix = {other.data, matrix.dtype, other.rows, other.columns, other.stride};
  });
}

Argument& Trial::reads(const char* name, const float* values, Index count) {
  const Index width = folded_width(count);
  return add(name, Role::read,
             {const_cast<float*>(values), Element::fp32, count / width, width, width}, {});
}

Argument& Trial::indices(const char* name, Role role, std::int32_t*& values, Index rows,
                         Index columns) {
  return add(name, role, {values, Element::int32, rows, columns, columns},
             [&values](const Grid& other) { values = static_cast<std::int32_t*>(other.data); })
      .by_row();
}

Argument& Trial::writes(const char* name, float*& values, Index count) {
  return add(name, Role::written, {values, Element::fp32, count, 1, 1},
             [&values](const Grid& other) { values = static_cast<float*>(other.data); });
}

Argument& Trial::adds_to(const char* name, Accumulator& accumulator, Index rows, Index columns) {
  const auto replace = [&accumulator](const Grid& other) {
    accumulator.sums = static_cast<Fixed*>(other.data);
  };
  Argument& sums =
      add(name, Role::updated, {accumulator.sums, Element::int64, rows, columns, columns}, replace);
  if (!sums.is_absent()) {
    add("rejected", Role::updated, {accumulator.rejected, Element::int32, 1, 1, 1}, {}).up_to(0);
  }
  return sums.up_to(0x1p-6F);
}

Argument& Trial::adds_to(const char* name, Accumulator& accumulator, Index count) {
  return adds_to(name, accumulator, count / folded_width(count), folded_width(count));
}

void Trial::uses_scratch(Matrix matrix) { add("scratch", Role::scratch, Grid::of(matrix), {}); }

std::vector<const Argument*> Trial::arguments() const {
  std::vector<const Argument*> present;
  for (const Argument& argument : arguments_) {
    if (!argument.is_absent()) present.push_back(&argument);
  }
  return present;
}

std::pair<std::string, std::vector<Index>> Trial::signature() const {
  // No kernel needs more alignment than this.
  constexpr std::uintptr_t widest_access = 16;
  std::vector<Index> numbers;
  for (const Argument& argument : arguments_) {
    if (argument.is_absent()) {
      numbers.push_back(-1);
      continue;
    }
    const Grid& grid = argument.grid;
    const auto place_of = [](const Argument& other) { return other.grid.data; };
    const Index alias = std::ranges::find(arguments_, grid.data, place_of) - arguments_.begin();
    const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(grid.data) | widest_access;
    const auto alignment = static_cast<Index>(address & (0 - address));
    numbers.insert(numbers.end(),
                   {static_cast<Index>(grid.element), grid.rows, grid.columns, grid.stride, alias,
                    argument.role == Role::given ? 0 : alignment});
  }
  for (const Choice& choice : choices_) numbers.push_back(choice.value);
  return {kernel_, numbers};
}

std::string Trial::shape() const {
  constexpr std::array element_names{"fp32", "bf16", "fp16", "int32", "int64"};
  std::string words;
  std::string previous;
  for (const Argument* argument : arguments()) {
    const Grid& grid = argument->grid;
    if (argument->role == Role::scratch || grid.element == Element::int32) continue;
    std::string own = fmt::format(", {} {} x {} {}", argument->name, grid.rows, grid.columns,
                                  element_names.at(static_cast<std::size_t>(grid.element)));
    if (grid.stride != grid.columns) own += fmt::format(" with stride {}", grid.stride);
    if (own != previous) words += own;
    previous = own;
  }
  for (const auto& [name, value, is_number] : choices_) {
    if (value != 0)
      words += fmt::format(", {}{}", name, is_number ? fmt::format(" {}", value) : "");
  }
  return words.erase(0, 2);
}

}  // namespace lockstep::self_test
