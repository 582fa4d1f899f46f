#pragma once

#include "parallel/engine/activation_store.hpp"
#include "parallel/engine/stages.hpp"
#include "parallel/engine/wave_shape.hpp"

namespace lockstep {

/// What layers keep from their forward passes for their backward passes, by stage, as far as the
/// placement does not have them compute it again.
class SavedActivations {
 public:
  SavedActivations(RankContext& rank, const WaveShape& shape, const Stages& stages);

  /// Null if nothing is kept.
  ActivationStore* store() { return store_ ? &*store_ : nullptr; }
  /// What a stage keeps of one lane.
  Index bytes_of(int stage, BatchSize size) const;
  /// The most tokens of a lane's micro-batch in training. The first lane takes any.
  Index tokens_of(Index lane) const;
  void lend(int stage, Index lane, Pass& pass) const;

  /// By GroupId, or empty. A backward pass frees activations as it completes gradients, so rounded
  /// totals take their memory.
  const std::vector<Extent>& room_for_totals() const { return totals_; }

 private:
  MemoryNeed need_of(int stage, BatchSize size) const;
  std::vector<ActivationStore::Lanes> lanes() const;
  Extent allocate_with_totals(const std::vector<Index>& stage_bytes);

  RankContext& rank_;
  const WaveShape& shape_;
  const Stages& stages_;
  std::vector<Extent> totals_;
  std::optional<ActivationStore> store_;
  Extent recomputed_;  ///< All stages and lanes use it in turn.
};

}  // namespace lockstep
