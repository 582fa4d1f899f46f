#pragma once

#include "model/core/device.hpp"
#include "parallel/comm/collectives.hpp"

namespace lockstep::test {

// The test program's main starts MPI and Kokkos once.

const ExecSpace& space();
const Communicator& world();
/// This rank alone.
const Communicator& alone();

/// Those that the program would use on these ranks.
std::unique_ptr<Collectives> native_collectives(const Topology& topology);

}  // namespace lockstep::test
