#pragma once

#include "app/job/job.hpp"

namespace lockstep {

/// Collective. Answers the turns on rank 0's standard input until that ends, each after all earlier
/// ones. On a terminal a turn that is refused is only dropped; from a pipe it is an error.
void converse(Job& job);

}  // namespace lockstep
