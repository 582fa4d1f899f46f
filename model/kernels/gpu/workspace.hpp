#pragma once

// The scratch memory of the GPU kernels. A plan needs these sizes in every build.

#include <algorithm>

#include "model/core/numbers.hpp"

namespace lockstep::gpu {

/// The norm's backward pass writes a row of partial sums for each strip of this many rows.
inline constexpr Index norm_strip_rows = 8;

/// It is also enough for the portable kernel, which keeps two values for each row.
inline Index norm_scratch_floats(Index rows, Index columns) {
  return std::max(2 * rows, ceil_div(rows, norm_strip_rows) * columns);
}

}  // namespace lockstep::gpu
