#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "model/parts/pass.hpp"

namespace lockstep {

/// What lies between the two layers of a feed-forward network. Its input is one matrix or, if it
/// has a gate, perhaps two. The gate comes first.
struct Nonlinearity {
  std::optional<Activation> activation = {};  ///< None is SwiGLU.
  bool is_gated = false;                      ///< activation(gate) * linear

  Index inputs_per_output() const {
    return activation && !is_gated ? activation->inputs_per_output() : 2;
  }

  void forward(const Pass& pass, const std::vector<Matrix>& input, const Matrix& out) const {
    if (activation && !is_gated)
      return pass.kernels.activate(pass.space, *activation, input.front(), out);
    const auto [gate, linear] = halves(input, out.columns);
    if (activation) return pass.kernels.gate(pass.space, {*activation, gate, linear}, out);
    pass.kernels.swiglu(pass.space, gate, linear, out);
  }

  /// Also writes `out` again.
  void backward(const Pass& pass, const std::vector<Matrix>& input, const Matrix& out,
                const Matrix& d_out, const std::vector<Matrix>& d_input) const {
    if (activation && !is_gated) {
      return pass.kernels.activate_backward(pass.space, *activation, input.front(), out, d_out,
                                            d_input.front());
    }
    const auto [gate, linear] = halves(input, out.columns);
    const auto [d_gate, d_linear] = halves(d_input, out.columns);
    if (activation) {
      return pass.kernels.gate_backward(pass.space, {*activation, gate, linear}, out,
                                        {d_out, d_gate, d_linear});
    }
    pass.kernels.swiglu_backward(pass.space, gate, linear, out, d_out, d_gate, d_linear);
  }

  static std::pair<Matrix, Matrix> halves(const std::vector<Matrix>& input, Index width) {
    return {input.front().column_range(0, width),
            input.back().column_range(input.back().columns - width, width)};
  }
};

}  // namespace lockstep
