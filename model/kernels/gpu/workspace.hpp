#pragma once

// The scratch memory of the GPU kernels. A plan needs these sizes in every build.

#include <algorithm>

#include "model/core/numbers.hpp"

namespace lockstep::gpu {

/// A sum over all rows first writes a row of partial sums for each strip of rows.
inline constexpr Index row_sum_strip_rows = 128;
inline constexpr Index fewest_norm_strip_rows = 16;

inline Index row_sum_scratch_floats(Index rows, Index columns) {
  return ceil_div(rows, row_sum_strip_rows) * columns;
}

/// It is also enough for the portable kernel, which keeps two values for each row.
inline Index norm_scratch_floats(Index rows, Index columns) {
  return std::max(2 * rows, ceil_div(rows, fewest_norm_strip_rows) * columns);
}

}  // namespace lockstep::gpu
