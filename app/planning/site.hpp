#pragma once

#include "app/planning/demand.hpp"
#include "io/system/host.hpp"

namespace lockstep {

/// What a rank has where it runs: the layout's budgets, and defaults for the rest.
struct Site {
  Resources resources;
  ByTier<std::string> sources;  ///< Where each budget comes from, in words.
  std::optional<FileSystem> file_system;
  /// A rank's share of the run's files, if those are kept in memory. It is a part of the process's.
  Index output_bytes = 0;

  /// Looks at this machine, which `node_ranks` ranks share. It needs neither Kokkos nor MPI, so it
  /// does not see a GPU. The `held_bytes` of those ranks are in use, but theirs.
  static Site survey(const Layout& layout, int node_ranks, Index held_bytes);
  /// Needs a running Device, on a GPU that so many ranks use.
  void survey_gpu(int users, bool may_use_nccl);
  /// Adds the memory that a rank takes outside its arena.
  void count_process(const Demand& demand, const Layout& layout);
  /// Collective. Takes the least that any rank has, so that all make the same plan.
  void agree(const Communicator& world);

  /// What is wrong with the folder for offload, if anything.
  std::optional<std::string> disk_warning(const Layout& layout) const;
};

}  // namespace lockstep
