#pragma once

#include <atomic>

#include "model/core/team.hpp"
#include "parallel/engine/muon.hpp"

namespace lockstep {

/// Updates this rank's shard, and hashes the result. The workload's `UpdateRule` runs on the device
/// if its states are there, and otherwise on the host, in the background.
class Optimizer {
 public:
  Optimizer(RankContext& rank, WeightStore& weights, GradientStore& gradients);

  /// Collective. Starts to clip and update the groups in the order of a forward pass, and publishes
  /// each. The limit on the norm is `clip_factor` times the recipe's.
  void start_update(double rate, double gradient_norm, double clip_factor = 1);
  /// Waits for the last update, and returns this rank's part of the digest after it.
  std::uint64_t finish_update();
  /// The end of the last update, all of which this starts.
  Event end();

  /// This rank's shard of a state, by its number among the group's.
  const Extent& state(GroupId group, std::size_t number) const {
    return operands_.state(group, number);
  }
  Index updates() const { return updates_; }
  void set_updates(Index count) { updates_ = count; }

 private:
  Event update_on_device(const OperandStream::Job& job);
  Event update_on_host(const OperandStream::Job& job, const WeightStore::Delivery& deliver);
  void update_chunk_on_host(const Chunk& chunk, const OperandStream::Places& places);
  UpdateStep step_of(TensorId tensor) const;

  RankContext& rank_;
  WeightStore& weights_;
  const GradientStore& gradients_;
  const Optimization& optimization_;
  Tier site_;
  UpdateOperands operands_;
  std::vector<OperandStream::Job> jobs_;  ///< Of the rule.
  // These two are of the last update, which outlasts its step.
  UpdateStep step_;
  std::vector<int> coarseness_;
  Index updates_ = 0;
  std::atomic<std::uint64_t> digest_ = 0;
  std::optional<DeviceDigest> device_digest_;
  std::optional<Team> team_;
  OperandStream stream_;
  Stream host_updates_;
  std::optional<Muon> muon_;
};

}  // namespace lockstep
