#pragma once

#include "model/parts.hpp"

namespace lockstep {

/// Final norm, projection to the vocabulary and cross-entropy. Only positions with a target are
/// projected, a chunk at a time, so the logits of a whole micro-batch never exist.
class TokenHead : public Head {
 public:
  /// A CPU's chunk stays in cache; a GPU's is long enough to keep its matrix units busy.
  static constexpr Index chunk_targets(BackEnd back_end) {
    return back_end == BackEnd::gpu ? 2048 : 256;
  }

  TokenHead(std::vector<GroupId> groups, RmsNorm norm, Linear projection, Index hidden,
            Index vocabulary)
      : Head(std::move(groups)),
        norm_(norm),
        projection_(projection),
        hidden_(hidden),
        vocabulary_(vocabulary) {}

  MemoryNeed memory_need(BatchSize size, Arithmetic arithmetic) const override;
  Index gradient_terms(const MicroBatch& batch) const override {
    return ceil_div(batch.targets(), chunk_targets(BackEnd::cpu));
  }
  void score(Pass pass, const Matrix& input, float* losses, float scale,
             const Matrix& gradient) const override;

 private:
  RmsNorm norm_;
  Linear projection_;
  Index hidden_;
  Index vocabulary_;
};

}  // namespace lockstep
