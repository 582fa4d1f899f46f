#pragma once

#include "model/parts/linear.hpp"
#include "model/parts/routing.hpp"

namespace lockstep {

/// Chooses each token's experts, in fp32, and fills in the pass's `Routing` but for its input.
struct Router {
  Linear scores;
  Index chosen = 0;
  bool renormalises = false;
  TensorId expert_scales = -1;

  void forward(Pass pass, const Matrix& x) const;
  /// An addend has the type of `dx`.
  void backward(Pass pass, const Matrix& x, const Matrix& dx, const Matrix& addend = {}) const;
  Index scratch_bytes(Arithmetic arithmetic, Index tokens) const;
};

}  // namespace lockstep
