#pragma once

#include "app/options/options.hpp"
#include "parallel/comm/communicator.hpp"

namespace lockstep {

/// Collective. Opens and verifies each checkpoint that an option names as a model or an adapter. A
/// run's folder gives way to the step that it stands for. A classifier brings its task.
Options with_open_checkpoints(const Communicator& world, Options options);

/// Once a job has read its inputs, so that a signal leaves nothing behind.
void remove_files_of_checkpoints(const Options& options);

}  // namespace lockstep
