#pragma once

#include "model/parts/pass.hpp"

namespace lockstep {

inline float* carve_bias_scratch(Carver& memory, const KernelNeeds& needs, Index rows,
                                 Index columns) {
  return memory.array<float>(needs.row_sum_scratch_floats(rows, columns));
}

/// Adds the sum of the rows of `dy` as one term, to the elements from `first` on.
inline void add_bias_gradient(const Pass& pass, const Matrix& dy, TensorId bias, Index first = 0) {
  Carver memory = pass.scratch;
  Accumulator gradient = pass.gradient(bias);
  gradient.sums += first;
  pass.kernels.add_row_sum(pass.space, dy,
                           carve_bias_scratch(memory, pass.needs, dy.rows, dy.columns), gradient);
}

}  // namespace lockstep
