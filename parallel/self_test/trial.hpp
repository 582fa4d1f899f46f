#pragma once

#include <deque>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "model/kernels/back_end.hpp"
#include "model/kernels/inspection.hpp"
#include "model/kernels/kernels.hpp"

namespace lockstep::self_test {

using inspection::Element;
using inspection::Grid;

/// Which lines of an argument go with which of the result. The twin computes a sample of the
/// result's rows and columns, and so gets only the lines that go with those.
enum class Follows { nothing, rows, columns };

/// How far an element may be from its twin's, besides one step of a 16-bit type. The default is
/// equal bits.
struct Tolerance {
  /// Times the sum of `typical` and the element's own magnitude.
  double spread = 0;
  double typical = 0;
  /// The magnitude of an addend that may be added after the rest was rounded to 16 bits.
  double late_addend = 0;

  /// For a result of about `typical` that has been rounded to fp32 `depth` times. The errors add up
  /// like a random walk, whose deviation is about a third of 2^-24 sqrt(depth).
  static Tolerance of_sum(Index depth, double typical) {
    return {16 * 0x1p-24 * std::sqrt(static_cast<double>(depth)), typical};
  }
  /// For a formula of a few operations, among them approximate exponentials.
  static Tolerance of_formula(double typical) { return of_sum(16, typical); }
};

/// Memory that a kernel is given.
struct Argument {
  enum class Role {
    given,     ///< Indices or keys of the micro-batch, which stay as they are.
    read,      ///< It may lie where a result does.
    consumed,  ///< Read, and undefined afterwards.
    written,
    updated,
    scratch
  };

  const char* name;
  Role role;
  Grid grid;
  /// Makes the call use another grid in its place.
  std::function<void(const Grid&)> replace;
  inspection::Pattern pattern = {};
  Follows rows = Follows::nothing;
  Follows columns = Follows::nothing;
  Tolerance tolerance = {};

  Argument& cut(Follows of_rows, Follows of_columns = Follows::nothing) {
    rows = of_rows;
    columns = of_columns;
    return *this;
  }
  Argument& by_row() { return cut(Follows::rows); }
  Argument& up_to(float magnitude) {
    pattern.magnitude = magnitude;
    return *this;
  }
  Argument& within(const Tolerance& allowed) {
    tolerance = allowed;
    return *this;
  }

  bool is_absent() const { return grid.data == nullptr || grid.rows * grid.columns == 0; }
  bool is_cut() const { return rows != Follows::nothing || columns != Follows::nothing; }
  bool is_result() const { return role == Role::written || role == Role::updated; }
  bool may_change() const { return role != Role::given && role != Role::read; }
};

/// A sample of a result as the twin has it, row by row.
struct Expectation {
  std::vector<double> values;
  std::vector<double> slack;  ///< How far each may be off, besides its rounding.
};

/// Device memory for samples. Each call ends the use of what the last one gave.
using Room = std::function<Carver(Index bytes)>;

/// What a call's arguments do not say.
struct Setting {
  const KernelNeeds& needs;
  /// The elements from one of a tensor's sums to that tensor's end.
  std::function<Index(const Fixed*)> sums_from;
};

/// One call of a kernel, described so that it can be tried. The arguments that it is told of must
/// be those that the call passes, since the twin's are put in their place.
class Trial {
 public:
  Trial(const char* kernel, const Setting& setting) : kernel_(kernel), setting_(setting) {}

  Argument& reads(const char* name, Matrix& matrix) { return add(name, Role::read, matrix); }
  Argument& consumes(const char* name, Matrix& matrix) { return add(name, Role::consumed, matrix); }
  Argument& writes(const char* name, Matrix& matrix) { return add(name, Role::written, matrix); }
  Argument& updates(const char* name, Matrix& matrix) { return add(name, Role::updated, matrix); }
  /// An array that the twin gets whole.
  Argument& reads(const char* name, const float* values, Index count);
  /// A few indices for each row of the result, which the kernel writes if that is their `role`.
  Argument& indices(const char* name, Argument::Role role, std::int32_t*& values, Index rows,
                    Index columns);
  /// As one column.
  Argument& writes(const char* name, float*& values, Index count);
  Argument& adds_to(const char* name, Accumulator& accumulator, Index rows, Index columns);
  /// Sums that the twin gets whole.
  Argument& adds_to(const char* name, Accumulator& accumulator, Index count);
  void uses_scratch(Matrix matrix);
  void uses_scratch(void* floats, Index count) {
    uses_scratch(Matrix::dense(floats, DType::fp32, 1, count));
  }

  /// An index or key for each row of the result.
  template <class Integer>
  void is_given(const char* name, const Integer*& values, Index count) {
    const Element element = sizeof(Integer) == 4 ? Element::int32 : Element::int64;
    const auto replace = [&values](const Grid& other) {
      values = static_cast<const Integer*>(other.data);
    };
    add(name, Role::given, {const_cast<Integer*>(values), element, count, 1, 1}, replace).by_row();
  }

  /// Anything else that may lead to other code. Messages leave out 0 and false.
  void has(const char* choice, Index value) { choices_.push_back({choice, value, true}); }
  void is(const char* choice, bool holds) { choices_.push_back({choice, holds ? 1 : 0, false}); }

  /// Completes the operands once they have their patterns.
  std::function<void(const ExecSpace&, const Kernels& tuned)> prepare = {};
  /// For a kernel whose results are described for one part of a call only, such as one head. It
  /// makes the arguments those of that part, before the twin gets them.
  std::function<void(const ExecSpace&)> narrow = {};
  /// For a kernel whose sample is not a smaller call of the same kernel. It gives an expectation
  /// for each result, at these rows, and takes `twin_bytes_per_row` of room.
  std::function<std::vector<Expectation>(const ExecSpace&, const Room&,
                                         std::span<const std::int32_t> rows)>
      own_twin = {};
  Index twin_bytes_per_row = 0;

  const char* kernel() const { return kernel_; }
  const KernelNeeds& needs() const { return setting_.needs; }
  Index sums_from(const Fixed* sum) const { return setting_.sums_from(sum); }
  /// Those that are not absent.
  std::vector<const Argument*> arguments() const;
  /// Calls with one signature take the same path through a kernel.
  std::pair<std::string, std::vector<Index>> signature() const;
  /// The types, shapes and choices, in words.
  std::string shape() const;

 private:
  using Role = Argument::Role;
  struct Choice {
    const char* name;
    Index value;
    bool is_number;
  };

  Argument& add(const char* name, Role role, Matrix& matrix);
  Argument& add(const char* name, Role role, const Grid& grid,
                std::function<void(const Grid&)> replace);

  const char* kernel_;
  const Setting& setting_;
  std::deque<Argument> arguments_;
  std::vector<Choice> choices_;
};

}  // namespace lockstep::self_test
