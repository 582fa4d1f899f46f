#pragma once

#include "model/parts/pass.hpp"

namespace lockstep {

/// A place in a model where dropout happens. Each has its own number, and so its own masks.
struct DropoutSite {
  float rate = 0;
  std::uint32_t number = 0;

  Dropout by_token(const Pass& pass) const {
    return {rate > 0 ? pass.batch.dropout_keys : nullptr, number, rate};
  }

  /// Drops and scales in place, which is also its own backward pass.
  void apply(const Pass& pass, float factor, const Matrix& matrix) const {
    const Blend blend{.source = matrix, .factor = factor, .dropout = by_token(pass)};
    if (factor != 1 || blend.dropout.is_on()) pass.kernels.blend(pass.space, blend, matrix);
  }
};

}  // namespace lockstep
