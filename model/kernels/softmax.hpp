#pragma once

#include "model/core/numbers.hpp"

namespace lockstep {

/// A softmax is summed in fp32 over runs of this length, and in fp64 over those. One fp32 sum over
/// a whole vocabulary would drop its many small terms.
inline constexpr Index softmax_run = 1024;

/// Writes e^(factor logit - highest) and the sum of each run, as the CPU's cross-entropy has them.
/// Returns the highest logit times the factor. It runs on the host in every build.
float softmax_weights(const float* logits, Index count, float factor, float* weights,
                      float* run_sums);

}  // namespace lockstep
