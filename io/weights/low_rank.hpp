#pragma once

#include <span>

namespace lockstep {

/// Adds `scale` times the product of a row of `left` with the matrix `right`, which has a row for
/// each element of `left`, to `row`. The product is complete before it is scaled and added.
void add_low_rank_row(std::span<const float> left, std::span<const float> right, float scale,
                      std::span<float> row);

}  // namespace lockstep
