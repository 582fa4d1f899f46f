#pragma once

#include <vector>

#include "parallel/comm/communicator.hpp"

namespace lockstep {

/// The processors that this rank may run on, in ascending order.
std::vector<int> own_processors();

/// Collective. This rank's share of the processors that it may run on, each of which is divided
/// among the ranks of the node that may run on it too. At least 1.
int share_of_processors(const Communicator& world);

/// The same without MPI, for so many ranks that may all run where this process may.
int even_share_of_processors(int node_ranks);

}  // namespace lockstep
