#pragma once

#include "tests/support/program.hpp"

namespace lockstep::test {

/// Runs the program with a fault of `planted_faults.cpp`, such as "flip 1 3" for rank 1 in step 3.
inline Outcome run_with_fault(const std::string& fault, int ranks, const Words& arguments) {
  const std::string library = LOCKSTEP_PLANTED_FAULTS;
  Words command = program(ranks);
  command.insert(command.end() - 1,
                 {"env", "PLANTED_FAULT=" + fault, "LD_PRELOAD=" + library,
                  "KOKKOS_PROFILE_LIBRARY=" + library, "KOKKOS_TOOLS_LIBS=" + library});
  return run(command + arguments);
}

}  // namespace lockstep::test
