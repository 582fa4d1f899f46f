#pragma once

#include <functional>
#include <vector>

#include "model/core/numbers.hpp"

namespace lockstep {

/// Which examples share each row.
struct Packing {
  std::vector<Index> examples;
  std::vector<Index> row_starts{0};  ///< In `examples`; ends with their number.
  Index most_examples = 0;           ///< In one row.
  Index most_tokens = 0;

  /// Rows take examples in their order, and the gap that is left is filled from the next thousand.
  /// Sorting by length would fill rows as well, but would give each step examples of one length.
  static Packing of(Index count, const std::function<Index(Index)>& length_of, Index capacity);
};

}  // namespace lockstep
