#pragma once

#include "parallel/engine/placement.hpp"
#include "parallel/engine/workload.hpp"
#include "parallel/self_test/findings.hpp"

namespace lockstep::self_test {

/// Takes a few steps with the workload's update rule on the device and on the host, and requires
/// equal bits of the norm, the states and the digest.
void compare_updates(const Compute& compute, const Workload& work, const Placement& placement,
                     Findings& findings);
/// Likewise for quantised weights, if there are any.
void compare_decoding(const Compute& compute, const Model& model, Findings& findings);

}  // namespace lockstep::self_test
