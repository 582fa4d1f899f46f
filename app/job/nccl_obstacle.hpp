#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/core/gpus.hpp"
#include "parallel/comm/communicator.hpp"

namespace lockstep {

/// Collective. If NCCL would refuse the GPUs that the ranks have taken, or fail on them: a warning
/// that says why, and what to do. It is the same on all ranks.
std::optional<std::string> find_nccl_obstacle(const Communicator& world, const Communicator& node,
                                              const Gpu& own, const std::vector<Gpu>& visible);

/// Collective. By rank.
std::vector<std::string> from_each_rank(const Communicator& ranks, const std::string& own);

}  // namespace lockstep
