#pragma once

#include <array>
#include <optional>
#include <span>

#include "parallel/rank_context.hpp"

namespace lockstep {

/// A rank's integer gradient sums. Each step calls `begin_step`, then `open` and `close` around
/// each unit's backward pass of each wave, then `finish_step`. All but `open` are collective.
class GradientStore {
 public:
  explicit GradientStore(RankContext& rank);

  /// `batches` is the whole step's, over all ranks; it sets how large a term may be.
  void begin_step(std::span<const MicroBatch> batches, Index waves);
  /// A table by TensorId that holds the accumulators of this unit's groups.
  const std::vector<Accumulator>& open(int unit);
  /// Starts sending whatever can leave now.
  void close(int unit);
  /// Completes the sums. Returns the last tensor of the model that refused a term on any rank.
  std::optional<TensorId> finish_step();

  /// This rank's shard of the step's total. Whoever consumes it must leave zeros.
  Fixed* shard(GroupId group) const { return groups_[group].shard.data(); }

 private:
  struct Group {
    std::span<Fixed> whole;  ///< Empty when gradients are sharded.
    std::span<Fixed> shard;
    Index users = 0;
    Index passes_left = 0;
  };
  struct Slot {
    Fixed* memory = nullptr;
    int unit = -1;
    Event summed;
  };

  /// Calls `body(group, whole)` with the place where each of a unit's groups takes its terms.
  template <class Body>
  void for_each_group(int unit, const Body& body);
  void empty_slot(Slot& slot);
  void count_pass(GroupId group);

  RankContext& rank_;
  std::vector<Group> groups_;
  std::array<Slot, slot_count> slots_;
  std::int32_t* rejected_;
  std::vector<Index> terms_by_unit_;
  std::vector<Accumulator> table_;
};

}  // namespace lockstep
