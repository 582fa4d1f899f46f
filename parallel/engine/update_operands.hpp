#pragma once

#include "parallel/engine/gradient_store.hpp"
#include "parallel/engine/operand_stream.hpp"
#include "parallel/engine/weight_store.hpp"

namespace lockstep {

/// All that updates read and write of this rank's shard. It owns the optimizer's states.
class UpdateOperands {
 public:
  /// The update's own states follow these.
  enum Operand { gradient, rounded_weights, master };
  enum class Half { both, moments, weights };

  UpdateOperands(RankContext& rank, const WeightStore& weights, const GradientStore& gradients);

  /// By its number among the group's `RankContext::states`.
  const Extent& state(GroupId group, std::size_t number) const { return states_[group][number]; }
  /// The operands of the other half are empty.
  OperandStream::Job job_of(GroupId group, Half half = Half::both) const;
  /// The one that holds what units compute with.
  Operand compute_weights(GroupId group) const;
  /// The piece's offset counts from the start of the `places`.
  UpdateSlice slice_of(GroupId group, const OperandStream::Places& places,
                       const Piece& piece) const;

 private:
  const RankContext& rank_;
  const WeightStore& weights_;
  const GradientStore& gradients_;
  std::vector<std::vector<Extent>> states_;
};

}  // namespace lockstep
