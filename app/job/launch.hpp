#pragma once

#include <string>

#include "parallel/comm/communicator.hpp"

namespace lockstep {

/// The version and a hash of the program's file.
const std::string& build_name();

/// Collective. Refuses tasks that a launcher started together but MPI did not join, and ranks of
/// different builds.
void require_sound_launch(const Communicator& world);

}  // namespace lockstep
