#pragma once

#include "model/core/device.hpp"
#include "parallel/communicator.hpp"

namespace lockstep::test {

// The test program's main starts MPI and Kokkos once.

const ExecSpace& space();
const Communicator& world();
/// This rank alone.
const Communicator& alone();

}  // namespace lockstep::test
