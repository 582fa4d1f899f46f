#pragma once

#include "app/training/run.hpp"

namespace lockstep {

/// Collective. Takes the run's steps, evaluates, saves and exports. If a signal or the time limit
/// ends that early, it returns the last step, which is saved.
std::optional<Index> train_until_stopped(const Communicator& world, Run& run);

}  // namespace lockstep
