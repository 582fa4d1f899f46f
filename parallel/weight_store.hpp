#pragma once

#include <array>
#include <functional>
#include <span>

#include "parallel/rank_context.hpp"

namespace lockstep {

/// Gives or takes the elements of a tensor from `first` on, in host memory.
using TensorSource = std::function<void(const TensorSpec&, Index first, std::span<float> values)>;
using TensorSink =
    std::function<void(const TensorSpec&, Index first, std::span<const float> values)>;

/// A rank's weights: its shard of the fp32 masters, and the copies that units compute with.
class WeightStore {
 public:
  explicit WeightStore(RankContext& rank);

  /// Reads this rank's shard and nothing else. Follow it with `publish`.
  void load(const TensorSource& source);
  /// Collective. Gives rank 0's sink every master weight, in the order of the model's tensors.
  void save(const TensorSink& sink);

  /// Collective. Starts moving a unit's weights here, over those of the unit two away.
  void prefetch(int unit);
  /// Collective. Waits for a unit's weights, and returns a table by TensorId that holds them.
  const std::vector<Matrix>& acquire(int unit);

  float* master(GroupId group) const { return groups_[group].master; }
  /// This rank's shard of the compute weights as one row. In fp32 it is the master itself.
  const Matrix& compute_shard(GroupId group) const { return groups_[group].shard; }
  /// Collective. Makes a changed shard known to the other ranks.
  void publish(GroupId group);

 private:
  struct Group {
    Matrix whole;  ///< Empty when weights are sharded.
    Matrix shard;
    float* master = nullptr;
    Event ready;
  };
  struct Slot {
    Matrix memory;
    int unit = -1;
    Event ready;
  };

  Matrix allocate(const std::string& purpose, Index elements);
  Event start_gather(const Matrix& whole);
  void point_table_at(GroupId group, const Matrix& whole);

  RankContext& rank_;
  std::vector<Group> groups_;
  std::array<Slot, slot_count> slots_;
  std::vector<Matrix> table_;
};

}  // namespace lockstep
