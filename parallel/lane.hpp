#pragma once

#include "parallel/rank_context.hpp"

namespace lockstep {

/// The memory that one micro-batch of a wave owns on its way through the units.
class Lane {
 public:
  /// `keeps_inputs` holds every unit's input for a backward pass; `keeps_saved` also holds what
  /// each layer saves, which would otherwise be recomputed.
  Lane(RankContext& rank, BatchSize largest, bool keeps_inputs, bool keeps_saved);

  void stage(const MicroBatch& batch);
  const DeviceBatch& batch() const { return batch_; }

  /// The residual stream before a unit, and its gradient.
  Matrix input_of(int unit) const;
  Matrix gradient() const { return gradient_.row_range(0, batch_.size.tokens); }
  /// Only if `keeps_saved`.
  Carver saved_by(int layer) const { return saved_[layer]; }

  float* losses() const { return losses_; }
  /// Adds up the losses of the targets in their order.
  double loss_sum() const;

 private:
  RankContext* rank_;
  Carver staging_;
  DeviceBatch batch_;
  std::vector<Matrix> inputs_;
  std::vector<Carver> saved_;
  Matrix gradient_;
  float* losses_ = nullptr;
};

}  // namespace lockstep
