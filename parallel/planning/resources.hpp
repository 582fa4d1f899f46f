#pragma once

#include <algorithm>
#include <limits>

#include "offload/arena.hpp"
#include "parallel/planning/rates.hpp"

namespace lockstep {

/// What each rank of a job has.
struct Resources {
  int ranks = 1;
  int threads = 1;
  bool has_gpu = false;  ///< Without one, the device's memory is part of the host's.
  bool disk_is_memory = false;
  Index process_bytes = 0;  ///< Host memory outside the arena: code, libraries and data.
  Budgets budgets = {};
  bool host_budget_is_given = false;  ///< Or else others may need that memory too.
  int ranks_per_node = std::numeric_limits<int>::max();
  KnownRates rates = {};

  int node_ranks() const { return std::min(ranks, ranks_per_node); }
};

}  // namespace lockstep
