#pragma once

#include "app/inputs/inputs.hpp"
#include "app/job/binding.hpp"
#include "parallel/self_test/self_test.hpp"

namespace lockstep {

self_test::Usage usage_of(const Inputs& inputs);

/// Collective, and before the engine has its memory. A fault on any rank ends all of them with one
/// message. Otherwise it returns a line that says what has passed.
std::string pass_self_test(const Machine& machine, const Workload& work, const Placement& placement,
                           const Inputs& inputs, const Binding& binding);

}  // namespace lockstep
