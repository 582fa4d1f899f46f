#pragma once

#include <span>
#include <vector>

#include "model/core/batch.hpp"

namespace lockstep {

struct Candidate {
  Token token;
  double probability;
};

/// How the next token is chosen, with the meanings and the order of transformers.
struct Sampling {
  double temperature = 0;  ///< 0 takes the most likely token.
  Index top_k = 0;         ///< 0 is no limit.
  double top_p = 1;

  /// The tokens that may be drawn. The highest logit must be finite, and none NaN.
  std::vector<Candidate> candidates(std::span<const float> logits) const;
  /// `uniform` is from 0 up to 1.
  Token choose(std::span<const float> logits, double uniform) const;
};

}  // namespace lockstep
