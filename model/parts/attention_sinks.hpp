#pragma once

#include "model/parts/bias.hpp"

namespace lockstep {

/// The sinks of consecutive heads, at work on a micro-batch. Either the matrices are dense, or they
/// have one head.
struct SinkRows {
  TensorId logits;
  Index first_head;
  Matrix log_sums, output;
  Matrix shares, slopes;  ///< As in `Sinks`. Only the slopes must last until the backward pass.

  /// After attention has run without them.
  void apply(const Pass& pass) const {
    pass.kernels.add_sinks(pass.space, {pass.weight(logits).column_range(first_head, heads()),
                                        log_sums, shares, slopes});
    pass.kernels.gate(pass.space, {{Activation::identity}, by_head(shares), by_head(output)},
                      by_head(output));
  }

  /// Each token adds its slope times the product of a head's output with its gradient. `spare` is
  /// like the output.
  void add_gradient(const Pass& pass, const Matrix& d_output, const Matrix& spare) const {
    if (pass.gradient(logits).sums == nullptr) return;
    pass.kernels.gate_backward(pass.space,
                               {{Activation::identity}, by_head(slopes), by_head(output)}, {},
                               {by_head(d_output), by_head(shares), by_head(spare)});
    pass.kernels.gate(pass.space, {{Activation::identity}, slopes, shares}, shares);
    add_bias_gradient(pass, shares, logits, first_head);
  }

  Index heads() const { return log_sums.rows; }
  Matrix by_head(const Matrix& matrix) const {
    return heads() == 1 ? matrix : matrix.with_columns(matrix.columns / heads());
  }
};

}  // namespace lockstep
