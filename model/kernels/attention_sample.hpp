#pragma once

#include "model/core/device.hpp"
#include "model/kernels/attention.hpp"

namespace lockstep {

/// The portable attention's sums for a few tokens. On long rows, all of them would take minutes.
/// Each sum is cut into pieces, so that a GPU has enough threads.
struct AttentionSample {
  enum Result { output, query_gradient, key_gradient, value_gradient };

  Result result = output;
  const std::int32_t* tokens = nullptr;
  Index pieces = 1;
  /// fp32, a row for each token, query head and piece. It has the sum of the terms, which is as
  /// wide as a head, and then these figures of their weights. A gradient lacks the scores' scale.
  Matrix sums = {};
  enum Figure { terms, weights, squared_weights, figures };
};

/// For the output, a weight is the plain exponential of a score, so scores must be small. For a
/// gradient it is a probability, and `gradients.scratch` is overwritten.
void sum_attention_sample(const ExecSpace& space, const Attention& attention,
                          const AttentionGradients& gradients, const AttentionSample& sample);

}  // namespace lockstep
