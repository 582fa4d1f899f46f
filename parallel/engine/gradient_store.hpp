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

/// Whether a group's home on the device holds only its totals, in fp32. They are written at the end
/// of its unit's backward pass, and are of no use after the update.
bool keeps_rounded_totals_on_device(const RankContext& rank, GroupId group);

/// A rank's integer gradient sums. Unless all groups keep theirs whole on the device, they pass
/// through a window; frozen groups have none. Each step calls `begin_step`, then `open` and `close`
/// around each unit's backward pass of each wave, then `finish_step`.
class GradientStore {
 public:
  /// `lent` is by GroupId, or empty: memory for the totals that the device keeps rounded.
  explicit GradientStore(RankContext& rank, const std::vector<Extent>& lent = {});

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

  /// This rank's shard of the step's totals.
  const Extent& totals(GroupId group) const { return groups_[group].totals; }
  /// Those in a part of that shard, from an offset on.
  Totals totals_in(GroupId group, const Extent& part, Index offset) const;

 private:
  /// Where a unit finds a group's sums.
  enum class Site {
    home,
    window,
    apart  ///< In a place of the window that is theirs alone, for the whole step.
  };
  struct Group {
    Site site = Site::home;
    int item = 0;  ///< Of the window, if it is apart.
    Extent home;   ///< Of the sums between passes: the whole or the shard, if they need one.
    Extent totals;
    bool has_integer_totals = false;
    Extent squares;        ///< Of its blocks, if the device measures them.
    Index most_terms = 0;  ///< Of any one user, in this step.
    Index passes_left = 0;
    /// For a window: whether the home holds sums of this step, and from when on.
    std::optional<Event> stored;
  };
  /// Complete sums in the window, which the device has yet to round.
  struct Unrounded {
    int unit;
    GroupId group;
    Event summed;
  };

  bool offloaded() const { return rank_.placement.homes.optimizer != Tier::device; }
  /// If so, kernels clear and round the sums, with all of the device and in the order of its work.
  bool works_in_line() const { return rank_.placement.compact_gradients && !offloaded(); }
  void allocate(GroupId id, const Extent& lent);
  void allocate_squares();
  Index bytes_in_window(GroupId group) const;
  Extent place_of(int unit, GroupId group) const;
  /// The part of a whole group that the home keeps between passes.
  Extent kept_of(GroupId group, const Extent& whole) const;
  void make_room(int unit);
  Event sum_over_ranks(GroupId group, const Extent& whole, bool last_pass, Event after);
  void send_home(int unit, GroupId id);
  void round_where(const std::function<bool(const Unrounded&)>& is_due);
  void begin_passes();
  /// For a term as it arrives, from a unit that makes so many of them.
  float limit_of(GroupId group, Index terms, int coarseness) const;
  Narrowing rounding_and_measuring(GroupId group);
  void add_squares(GroupId group, Index first, std::span<const double> of_blocks);
  void finish_on_device();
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
  std::vector<Unrounded> unrounded_;
  std::optional<Window> window_;
};

}  // namespace lockstep
