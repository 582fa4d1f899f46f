#pragma once

#include <optional>
#include <string>

#include "parallel/comm/communicator.hpp"

namespace lockstep {

/// Which GPU a rank uses. In a CPU build there is none, and the defaults stand.
struct Binding {
  int gpu = 0;        ///< Among those that the rank sees.
  int gpu_users = 1;  ///< The ranks that use it. A MIG slice counts as a GPU of its own.
  /// A warning, if NCCL cannot connect the job's ranks. All of them have the same.
  std::optional<std::string> nccl_obstacle;
  std::string description;  ///< Rank, host, GPU, cores and NUMA node.
  std::optional<std::string> warning;

  /// Collective, and before any large allocation: it also steers the rank's memory to the GPU's
  /// NUMA node.
  static Binding choose(const Communicator& world);
};

/// Collective, with a running Device. Refuses ranks whose processors or libraries differ, unless
/// that is `allowed`; it then returns a warning on those that differ from rank 0.
std::optional<std::string> require_one_kind(const Communicator& world, bool allowed);

}  // namespace lockstep
