#pragma once

#include <optional>

#include "model/parts/bias.hpp"

namespace lockstep {

/// RMSNorm or LayerNorm. One without a bias may be narrower than its matrices, and then norms
/// each head of a row.
struct Norm {
  Index columns = 0;
  float epsilon = 0;
  bool centres = false;
  TensorId weight = -1;
  TensorId bias = -1;
  bool adds_one = false;  ///< Its factors are 1 + weight.

  void forward(const Pass& pass, const Matrix& x, const Matrix& y) const {
    pass.kernels.norm(pass.space, x, norming(pass), y);
  }

  /// Adds to `dx`, which is fp32. Unless `rounded` is empty, it gets a copy of the sum.
  void backward(const Pass& pass, const Matrix& x, const Matrix& dy, const Matrix& dx,
                const Matrix& rounded = {}) const {
    propagate(pass, x, {.output = dy, .input = dx, .addend = dx, .rounded = rounded});
  }

  /// Overwrites `dx`.
  void backward_into(const Pass& pass, const Matrix& x, const Matrix& dy, const Matrix& dx) const {
    propagate(pass, x, {.output = dy, .input = dx});
  }

  Index scratch_bytes(Arithmetic arithmetic, Index rows) const {
    Carver counter;
    carve(counter, arithmetic.needs, rows);
    if (bias >= 0) carve_bias_scratch(counter, arithmetic.needs, rows, columns);
    return counter.used();
  }

  Norming norming(const Pass& pass) const {
    return {pass.weight(weight), epsilon, centres, pass.weight(bias), columns, adds_one};
  }
  void propagate(const Pass& pass, const Matrix& x, NormGradients gradients) const {
    Carver memory = pass.scratch;
    gradients.scratch = carve(memory, pass.needs, norming(pass).rows_in(x));
    gradients.weight = pass.gradient(weight);
    pass.kernels.norm_backward(pass.space, x, norming(pass), gradients);
    if (pass.gradient(bias).sums != nullptr) add_bias_gradient(pass, gradients.output, bias);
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
