#pragma once

#include "model/parts/linear.hpp"
#include "model/parts/nonlinearity.hpp"

namespace lockstep {

/// The rows of one micro-batch that have come to one expert. `input` and `d_output` have the type
/// of the pass, `result` has its `product_type`, and the two columns are fp32.
struct ExpertRows {
  Matrix input;
  Matrix result;   ///< Written: the output before its weight, or the input's gradient.
  Matrix up = {};  ///< Where the first layer's output is kept. Without, it is recomputed.
  /// For a backward pass: the gradient of the weighted output, which it overwrites.
  Matrix d_output = {};
  Matrix weights = {}, d_weights = {};

  ExpertRows part(Index first, Index count) const {
    const auto cut = [&](const Matrix& all) { return all.row_range(first, count); };
    return {cut(input), cut(result), cut(up), cut(d_output), cut(weights), cut(d_weights)};
  }
};

/// down(nonlinearity(up(x))). It reads nothing of the pass's micro-batch, so any rank may run it.
struct Expert {
  Linear up;
  Nonlinearity nonlinearity;
  Linear down;

  void forward(Pass pass, const ExpertRows& rows) const;
  void backward(Pass pass, const ExpertRows& rows) const;
  Index scratch_bytes(Arithmetic arithmetic, Index rows) const;
};

}  // namespace lockstep
