#pragma once

#include "app/job/job.hpp"
#include "app/job/stepper.hpp"

/// Ranks that hold or compute the same thing must have the same bits, so any difference is a fault.
/// All checks are collective, and need the last update to be complete.
namespace lockstep {

/// The state may be wrong, so it must not be saved.
class HardwareFault : public AgreedError {
 public:
  using AgreedError::AgreedError;
};

/// Compares the `digest` that each copy of the state got from an update. It reads no memory.
void compare_digests(Job& job, std::uint64_t digest);

/// Reads all weights anew: each rank's own against what it loaded or last updated, and the weights
/// that ranks compute with against each other's.
void compare_weights(Job& job);

/// Has every rank compute the next step's first micro-batch, and compares each unit's output and
/// each gradient. A rank that is alone computes it twice.
void spot_check(Job& job, Stepper& stepper);

}  // namespace lockstep
