#pragma once

#include "tests/support/program.hpp"

namespace lockstep::test {

/// The environment for a fault of `planted_faults.cpp`, such as "flip 1 3" for rank 1 in step 3.
inline Words planted(const std::string& fault) {
  const std::string library = LOCKSTEP_PLANTED_FAULTS;
  return {"PLANTED_FAULT=" + fault, "LD_PRELOAD=" + library, "KOKKOS_PROFILE_LIBRARY=" + library,
          "KOKKOS_TOOLS_LIBS=" + library};
}

inline Outcome run_with_fault(const std::string& fault, int ranks, const Words& arguments) {
  Words command = program(ranks);
  const Words environment = Words{"env"} + planted(fault);
  command.insert(command.end() - 1, environment.begin(), environment.end());
  return run(command + arguments);
}

}  // namespace lockstep::test
