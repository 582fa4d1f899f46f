#pragma once

#include <array>
#include <atomic>

#include "offload/team.hpp"
#include "parallel/engine/gradient_store.hpp"
#include "parallel/engine/weight_store.hpp"

namespace lockstep {

/// AdamW on this rank's shard. It runs on the device if its state is there, and otherwise on the
/// host, in the background. Operands that live elsewhere stream through in chunks: one is read and
/// one written while a third is updated.
class Optimizer {
 public:
  Optimizer(RankContext& rank, WeightStore& weights, GradientStore& gradients);

  /// Starts to clip and update the groups in the order of a forward pass, and publishes each.
  /// The limit on the norm is `clip_factor` times the recipe's.
  void start_update(double rate, double gradient_norm, double clip_factor = 1);
  /// Waits for the last update, and returns this rank's part of the digest after it.
  std::uint64_t finish_update();
  /// The end of all updates that were started.
  Event end() const { return host_updates_.end() + writes_.end(); }

  /// This rank's shard of a group's master weights, first moments and second moments.
  std::array<Extent, 3> state(GroupId group) const {
    return {homes_[group][master], homes_[group][first_moment], homes_[group][second_moment]};
  }
  Index updates() const { return updates_; }
  void set_updates(Index count) { updates_ = count; }

 private:
  enum Operand { gradient, master, first_moment, second_moment, rounded, operand_count };
  using Operands = std::array<Extent, operand_count>;
  struct Stage {
    Operands buffers;
    Event busy;
  };
  /// For tensors without and with weight decay.
  using Steps = std::array<AdamWStep, 2>;

  bool is_staged(const Extent& home) const { return home.bytes > 0 && home.tier != site_; }
  Operands homes_of(const Chunk& chunk) const;
  Operands places_of(const Chunk& chunk, const Stage& stage) const;
  void start_reading(const Chunk& chunk, Stage& stage);
  void start_updating(const Chunk& chunk, Stage& stage, const Steps& steps);
  void start_writing(const Chunk& chunk, Stage& stage);
  void update_on_device(const Chunk& chunk, const Operands& places, const Steps& steps);
  void update_on_host(const Chunk& chunk, const Operands& places, const Steps& steps);
  AdamWStep step_of(TensorId tensor, const Steps& steps) const;
  Matrix rounded_row(const Operands& places, Index offset, Index count) const;

  RankContext& rank_;
  WeightStore& weights_;
  const GradientStore& gradients_;
  Tier site_;
  std::array<Index, operand_count> element_bytes_;
  std::vector<Operands> homes_;  ///< By GroupId; empty for a frozen group.
  std::vector<Chunk> chunks_;
  std::array<Stage, 3> stages_;
  Extent block_hashes_;
  Extent block_hashes_on_host_;
  std::vector<int> coarseness_;  ///< Of the totals in the update, which outlasts its step.
  Index updates_ = 0;
  std::atomic<std::uint64_t> digest_ = 0;
  std::optional<Team> team_;
  Channel reads_;
  Stream host_updates_;
  Channel writes_;
};

}  // namespace lockstep
