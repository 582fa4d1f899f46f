#pragma once

#include <span>
#include <vector>

#include "model/core/batch.hpp"

namespace lockstep {

/// The distribution of the next token. It keeps its memory from one row of logits to the next.
class Softmax {
 public:
  /// The logits must outlive their use here. A temperature of 0 counts as 1.
  void take(std::span<const float> logits, double temperature);

  /// False if a logit is NaN, or the highest is infinite. Nothing else may then be asked.
  bool is_finite() const { return std::isfinite(sum_); }
  std::span<const float> logits() const { return logits_; }
  double probability(Token token) const { return weights_[token] / sum_; }
  /// With the bits that `cross_entropy_at` gives on a CPU.
  float log_probability(Token token) const;
  /// `uniform` is from 0 up to 1.
  Token draw(double uniform) const;

 private:
  std::span<const float> logits_;
  std::vector<float> weights_, run_sums_;
  float factor_ = 1;
  float highest_ = 0;
  double sum_ = 0;
};

/// How the next token is chosen, with the meanings and the order of transformers.
struct Sampling {
  double temperature = 0;  ///< 0 takes the most likely token.
  Index top_k = 0;         ///< 0 is no limit.
  double top_p = 1;

  /// `next` has this temperature, and `uniform` is from 0 up to 1.
  Token choose(const Softmax& next, double uniform) const;
};

}  // namespace lockstep
