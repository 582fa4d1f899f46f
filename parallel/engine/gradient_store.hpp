#pragma once

#include <optional>
#include <span>

#include "offload/window.hpp"
#include "parallel/engine/exact_sum.hpp"
#include "parallel/engine/rank_context.hpp"

namespace lockstep {

/// Whether an update can be made from a term with these `magnitude_bits`. It must be finite, and if
/// nothing clips it, so must its square, which an update rule may take.
bool is_usable_term(std::int32_t magnitude, const Optimization& optimization);

/// A rank's integer gradient sums. Unless they are whole and on the device, they pass through a
/// window; frozen groups have none. Each step calls `begin_step`, then `open` and `close` around
/// each unit's backward pass of each wave, then `finish_step`.
class GradientStore {
 public:
  explicit GradientStore(RankContext& rank);

  /// `batches` is the whole step's, over all ranks; it sets how large a term may be. Terms will
  /// arrive multiplied by `loss_scale`.
  void begin_step(std::span<const MicroBatch> batches, Index waves, double loss_scale = 1);
  /// Starts making room for a unit's sums, over those of any but its neighbours.
  void prefetch(int unit);
  /// A table by TensorId that holds the accumulators of this unit's groups.
  const std::vector<Accumulator>& open(int unit);
  /// Collective. Starts sending whatever can leave now.
  void close(int unit);

  struct Outcome {
    double norm = 0;
    /// The last tensor that refused a term on any rank, or the last with one that is not usable.
    std::optional<TensorId> rejected;
    bool fits_coarser_units = false;  ///< Terms were refused, and all of them are usable.
  };
  /// Collective. Completes the sums.
  Outcome finish_step();
  /// Takes the place of an update, for a step that is skipped.
  void discard_step();
  /// Discards the step and begins it again. Each tensor that refused terms gets the finest unit
  /// that its largest fits, which no layout changes. The others keep theirs, and so their bits.
  void repeat_in_coarser_units();
  /// By TensorId: the gradient is its totals times two to this power.
  const std::vector<int>& coarseness() const { return coarseness_; }

  /// This rank's shard of the step's totals. On the device they are integers, which their consumer
  /// must leave as zeros. Elsewhere they are rounded to fp32 already, which halves their traffic.
  Extent totals(GroupId group) const;

 private:
  struct Group {
    Extent home;  ///< The shard alone if gradients are sharded, else the whole.
    Extent shard;
    Index users = 0;
    Index most_terms = 0;  ///< Of any one user, in this step.
    Index passes_left = 0;
    /// For a window: whether the home holds sums of this step, and from when on.
    std::optional<Event> stored;
  };

  bool offloaded() const { return rank_.placement.homes.optimizer != Tier::device; }
  Extent place_of(int unit, GroupId group) const;
  /// The part of a whole group that the home keeps between passes.
  Extent kept_of(GroupId group, const Extent& whole) const;
  Event sum_over_ranks(GroupId group, const Extent& whole, bool last_pass, Event after);
  void begin_passes();
  /// For a term as it arrives, from a unit that makes so many of them.
  float limit_of(GroupId group, Index terms, int coarseness) const;
  Narrowing rounding_and_measuring(GroupId group);
  void add_squares(GroupId group, Index first, std::span<const double> of_blocks);
  void finish_on_device(GroupId id);
  void judge_rejections(Outcome& outcome);

  RankContext& rank_;
  std::vector<Group> groups_;
  std::vector<std::vector<GroupId>> trained_by_unit_;
  std::vector<Index> terms_by_unit_;
  Index waves_ = 0;
  double loss_scale_ = 1;
  std::vector<int> coarseness_;
  std::vector<float> largest_rejected_;  ///< By TensorId, on any rank; zero for none.
  std::vector<Accumulator> table_;
  Extent rejected_;
  Extent rounded_;  ///< Offloaded totals, on their way out.
  Extent lane_sums_;
  Extent block_squares_;
  Extent block_squares_on_host_;
  ExactSum squares_;
  std::optional<int> open_unit_;
  std::optional<Window> window_;
};

}  // namespace lockstep
