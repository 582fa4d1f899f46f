#pragma once

#include <optional>
#include <string>

#include "parallel/planning/cost_model.hpp"

namespace lockstep {

/// The parts of a placement that the user has fixed.
struct LayoutRequest {
  std::optional<int> zero = {};
  std::optional<int> shard_size = {};
  std::optional<Index> wave = {};
  std::optional<Recompute> recompute = {};
  std::optional<Tier> optimizer = {};
  std::optional<Tier> weights = {};
  std::optional<Tier> activations = {};
  /// Whether what is left open may go to disk.
  bool has_disk = false;
  std::optional<Index> save_buffer_bytes = {};
  int expert_ranks = 1;  ///< The planner never chooses it.
  std::optional<bool> compact_gradients = {};
  std::optional<bool> compact_weights = {};
  std::optional<bool> gathers_once = {};
  std::optional<int> row_ranks = {};
};

struct Plan {
  Placement placement;
  Footprint footprint;
  ByTier<Index> needs;      ///< What counts against each budget.
  ByTier<Index> shortfall;  ///< By how much each budget is exceeded.

  bool fits() const { return shortfall == ByTier<Index>{}; }
};

/// Finds placements by dry runs of the engine. It needs neither Kokkos nor MPI, and the same
/// arguments give the same answers on every rank.
class Planner {
 public:
  /// `micro_batches` is the most that a step has, over all ranks.
  Planner(const Workload& work, Index micro_batches, const Resources& resources,
          const PassLoad& mean_pass);
  Planner(const Workload& work, Index micro_batches, const Resources& resources)
      : Planner(work, micro_batches, resources, PassLoad::of_largest(work)) {}

  /// The plainest placement that fits and is estimated to be about as fast as any; if none fits,
  /// the one that comes closest.
  Plan choose(const LayoutRequest& request) const;
  /// The plainest that fits, which is quicker to find than the fastest.
  std::optional<Plan> any_fitting(const LayoutRequest& request) const;
  /// The one that fits and changes the fewest requested options, if any fits.
  std::optional<Plan> compromise(const LayoutRequest& request) const;

  /// With a whole copy of sharded or offloaded weights, if steps sample and there is room for it.
  Plan with_room_to_sample(const Plan& plan) const;
  /// With a save buffer that takes up to half of the host's spare memory, to hold a snapshot.
  Plan with_room_for_snapshot(const Plan& plan) const;

  Plan assess(const Placement& placement) const;
  /// Of a step of the largest micro-batches.
  Traffic traffic(const Placement& placement) const;
  StepTime step_time(const Placement& placement) const;
  const CostModel& cost_model() const { return cost_model_; }
  /// The most of one group of so many row ranks.
  Index own_micro_batches(int row_ranks) const {
    return ceil_div(micro_batches_, resources_.ranks / row_ranks);
  }
  /// The shortest that takes any step at once.
  Index whole_wave(int row_ranks) const {
    return ceil_div(std::max(micro_batches_, work_.most_micro_batches),
                    resources_.ranks / row_ranks);
  }

 private:
  /// In rising order.
  std::vector<int> row_ranks_for(const LayoutRequest& request) const;
  /// Those of them with which the activations alone can fit. With long rows that rules out most.
  std::vector<int> hopeful_row_ranks(const LayoutRequest& request) const;
  Plan plan_of(const Placement& placement, Footprint footprint) const;
  /// These two take a request whose row ranks are given.
  Plan choose_in_rows(const LayoutRequest& request) const;
  std::vector<Placement> candidates(const LayoutRequest& request) const;
  /// Those of its compact forms that the request allows, plainest first. It may be among them.
  std::vector<Placement> forms_of(const Placement& placement, const LayoutRequest& request) const;
  /// The form of it that takes the least memory, as far as that pays. A step may take `seconds`.
  Placement compacted(const Placement& placement, const LayoutRequest& request,
                      double seconds) const;
  Index host_bytes_for_speed(const Placement& leanest) const;
  /// With the longest wave that there is room for, and then with the shortest that takes at most
  /// `seconds`.
  Placement widened(Placement placement) const;
  Placement narrowed(Placement placement, double seconds) const;
  /// With all spare device memory open to held terms.
  Placement holding_terms(Placement placement) const;
  /// With its spare memory shared between the wave and held terms, as far as that saves time.
  Placement filled(const Placement& placement, const LayoutRequest& request) const;
  /// Compacted, and with any held terms.
  Plan finished(const Placement& chosen, const LayoutRequest& request, double seconds) const;
  Plan or_recomputing_fully(const Plan& plan, LayoutRequest request) const;
  /// With shard groups of one node, or of a few, if that is faster.
  Placement regrouped(const Placement& placement, const LayoutRequest& request) const;
  double estimated_seconds(const Placement& placement) const {
    return step_time(placement).total();
  }

  Workload work_;
  Resources resources_;
  Index micro_batches_;
  CostModel cost_model_;
};

}  // namespace lockstep
