#pragma once

#include <array>
#include <atomic>

#include "offload/team.hpp"
#include "parallel/engine/gradient_store.hpp"
#include "parallel/engine/weight_store.hpp"

namespace lockstep {

/// Applies the workload's `UpdateRule` to this rank's shard, and hashes the result. It runs on the
/// device if its states are there, and otherwise on the host, in the background. Operands that live
/// elsewhere stream through in chunks: one is read and one written while a third is updated.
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

  const StateNames& state_names() const { return state_names_; }
  /// This rank's shard of a group's state, by its number among those.
  const Extent& state(GroupId group, std::size_t number) const {
    return homes_[group][master + number];
  }
  Index updates() const { return updates_; }
  void set_updates(Index count) { updates_ = count; }

 private:
  /// The rule's states follow these.
  enum Operand { gradient, rounded_weights, master };
  using Operands = std::vector<Extent>;
  struct Stage {
    Operands buffers;
    Event busy;
  };

  bool is_staged(const Extent& home) const { return home.bytes > 0 && home.tier != site_; }
  void allocate_stages(Index chunk_elements);
  Operands homes_of(const Chunk& chunk) const;
  Operands places_of(const Chunk& chunk, const Stage& stage) const;
  /// From their homes to the stage, for all staged operands but one.
  std::vector<Copy> staged_copies(const Chunk& chunk, const Stage& stage, Operand left_out) const;
  void start_reading(const Chunk& chunk, Stage& stage);
  void start_updating(const Chunk& chunk, Stage& stage, const UpdateStep& step);
  void start_writing(const Chunk& chunk, Stage& stage);
  void update_on_device(const Chunk& chunk, const Operands& places, const UpdateStep& step);
  void update_on_host(const Chunk& chunk, const Operands& places, const UpdateStep& step);
  UpdateStep step_of(TensorId tensor, UpdateStep step) const;
  /// The piece's offset counts from the start of the `places`.
  template <class Gradient>
  UpdateSlice<Gradient> slice_of(GroupId group, const Operands& places, const Piece& piece) const;

  RankContext& rank_;
  WeightStore& weights_;
  const GradientStore& gradients_;
  const Optimization& optimization_;
  StateNames state_names_;
  Tier site_;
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
