#pragma once

#include <optional>

#include "model/parts/pass.hpp"

namespace lockstep {

/// RMSNorm or LayerNorm. Its input and both gradients are fp32.
struct Norm {
  Index columns = 0;
  float epsilon = 0;
  bool centres = false;
  TensorId weight = -1;
  TensorId bias = -1;

  void forward(const Pass& pass, const Matrix& x, const Matrix& y) const {
    pass.kernels.norm(pass.space, x, norming(pass), y);
  }

  /// Adds to `dx`.
  void backward(const Pass& pass, const Matrix& x, const Matrix& dy, const Matrix& dx) const {
    Carver memory = pass.scratch;
    pass.kernels.norm_backward(pass.space, x, norming(pass), dy, carve(memory, pass.needs, x.rows),
                               dx, pass.gradient(weight));
    if (pass.gradient(bias).sums != nullptr)
      pass.kernels.add_row_sum(pass.space, dy, pass.gradient(bias));
  }

  /// Overwrites `dx`, which must be dense.
  void backward_into(const Pass& pass, const Matrix& x, const Matrix& dy, const Matrix& dx) const {
    fill_zeros(pass.space, dx.floats(), dx.rows * dx.columns);
    backward(pass, x, dy, dx);
  }

  Index scratch_bytes(Arithmetic arithmetic, Index rows) const {
    Carver counter;
    carve(counter, arithmetic.needs, rows);
    return counter.used();
  }

  Norming norming(const Pass& pass) const {
    return {pass.weight(weight), epsilon, centres, pass.weight(bias)};
  }
  float* carve(Carver& memory, const KernelNeeds& needs, Index rows) const {
    return memory.array<float>(needs.norm_scratch_floats(rows, columns));
  }
};

/// For a part that a model may lack.
template <class Part>
Index scratch_bytes_of(const std::optional<Part>& part, Arithmetic arithmetic, Index rows) {
  return part ? part->scratch_bytes(arithmetic, rows) : 0;
}

}  // namespace lockstep
