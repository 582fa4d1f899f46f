#pragma once

#include "app/layout.hpp"
#include "io/host.hpp"

namespace lockstep {

/// What a rank has where it runs: the layout's budgets, and defaults for the rest.
struct Site {
  Resources resources;
  ByTier<std::string> sources;  ///< Where each budget comes from, in words.
  std::optional<FileSystem> file_system;

  /// Looks at this machine, which `node_ranks` ranks share. It needs neither Kokkos nor MPI, so it
  /// does not see a GPU.
  static Site survey(const Layout& layout, int node_ranks);
  /// Needs a running Device, on a GPU that so many ranks use.
  void survey_gpu(int users);
  /// Adds the memory that a rank holds outside its arena.
  void count_process(Index data_bytes);
  /// Collective. Takes the least that any rank has, so that all make the same plan.
  void agree(const Communicator& world);

  /// What is wrong with the folder for offload, if anything.
  std::optional<std::string> disk_warning(const Layout& layout) const;
};

}  // namespace lockstep
