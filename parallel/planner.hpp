#pragma once

#include <optional>
#include <string>

#include "parallel/rank_context.hpp"

namespace lockstep {

/// The parts of a placement that the user has fixed.
struct Wishes {
  std::optional<int> zero = {};
  std::optional<int> shard_size = {};
  std::optional<Index> wave = {};
  std::optional<bool> recompute = {};
  std::optional<Tier> optimizer = {};
  std::optional<Tier> weights = {};
  std::optional<Tier> activations = {};
  /// Whether what is left open may go to disk.
  bool has_disk = false;
  std::optional<Index> save_buffer_bytes = {};
};

/// What each rank of a job has.
struct Resources {
  int ranks = 1;
  int threads = 1;
  bool has_gpu = false;  ///< Without one, the device's memory is part of the host's.
  bool disk_is_memory = false;
  Index process_bytes = 0;  ///< Host memory outside the arena: code, libraries and data.
  Budgets budgets = {};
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
  Planner(const Workload& work, Index micro_batches, const Resources& resources);

  /// The plainest placement that fits and is estimated to be about as fast as any; if none fits,
  /// the one that comes closest.
  Plan choose(const Wishes& wishes) const;
  /// The one that fits and goes against the fewest wishes, if any fits.
  std::optional<Plan> compromise(const Wishes& wishes) const;

  /// With a save buffer that takes up to half of the host's spare memory, to hold a snapshot.
  Plan with_room_for_snapshot(const Plan& plan) const;

  Plan assess(const Placement& placement) const;
  Traffic traffic(const Placement& placement) const;
  Index own_micro_batches() const { return own_micro_batches_; }

 private:
  std::vector<Placement> candidates(const Wishes& wishes) const;
  /// With the longest wave that there is room for, and then with the shortest that takes at most
  /// `seconds`.
  Placement widened(Placement placement) const;
  Placement narrowed(Placement placement, double seconds) const;
  double estimated_seconds(const Placement& placement) const;

  Workload work_;
  Resources resources_;
  Index own_micro_batches_;
};

}  // namespace lockstep
