#pragma once

#include <cmath>
#include <cstdint>

#include "model/core/matrix.hpp"

namespace lockstep {

/// Each token's choice among experts. Matrices have a row per token.
struct Route {
  Matrix logits;  ///< fp32, a column per expert.
  Index chosen = 0;
  /// A token's weights are its chosen probabilities, and with this they add up to 1.
  bool renormalises = false;
  Matrix expert_scales = {};  ///< One row of factors on the weights, or empty.
  /// `chosen` experts for each token, best first. The lowest index wins a tie.
  std::int32_t* choices = nullptr;

  LOCKSTEP_INLINE std::int32_t* choices_of(Index token) const { return choices + token * chosen; }
  LOCKSTEP_INLINE float scale_of(Index expert) const {
    return expert_scales.empty() ? 1.0F : expert_scales.load(0, expert);
  }
};

struct RouteGradients {
  Matrix weights;        ///< Given, in fp32.
  Matrix probabilities;  ///< Given: one fp32 row that stands for all tokens, or empty.
  Matrix logits;         ///< Written.
  Matrix expert_scales;  ///< Written if there are scales: each token's share, in fp32.
};

/// Higher for a better choice. No two experts have the same, and NaN has a place too, so a token
/// gets different experts whatever its logits are.
using Merit = std::int64_t;
inline constexpr Merit lowest_merit = INT64_MIN, highest_merit = INT64_MAX;

LOCKSTEP_INLINE Merit merit_of(float logit, Index expert) {
  const auto bits = bits_as<std::int32_t>(logit);
  const Merit order = bits < 0 ? -Merit{bits & 0x7fffffff} : bits;
  return order * (Merit{1} << 32) + (0x7fffffff - expert);
}

LOCKSTEP_INLINE std::int32_t expert_of(Merit merit) {
  return static_cast<std::int32_t>(0x7fffffff - (merit & 0x7fffffff));
}

/// The best under `bound` of every `step`-th expert from `first` on.
LOCKSTEP_INLINE Merit best_merit(const Matrix& logits, Index token, Merit bound, Index first = 0,
                                 Index step = 1) {
  Merit best = lowest_merit;
  for (Index expert = first; expert < logits.columns; expert += step) {
    const Merit merit = merit_of(logits.floats(token)[expert], expert);
    if (merit < bound && merit > best) best = merit;
  }
  return best;
}

/// What follows from a token's choices and the sum of its softmax.
class RoutedToken {
 public:
  LOCKSTEP_INLINE RoutedToken(const Route& route, Index token)
      : route_(route),
        token_(token),
        logits_(route.logits.floats(token)),
        choices_(route.choices_of(token)) {}

  /// `sum` is that of all exponentials relative to the `highest` logit.
  LOCKSTEP_INLINE void take_softmax(float highest, float sum) {
    highest_ = highest;
    divisor_ = sum;
    if (!route_.renormalises) return;
    divisor_ = 0;
    for (Index j = 0; j < route_.chosen; ++j) divisor_ += expf(logits_[choices_[j]] - highest);
  }

  LOCKSTEP_INLINE float weight(Index j) const { return share(j) * route_.scale_of(choices_[j]); }

  /// The weights' gradients, each times its weight.
  LOCKSTEP_INLINE float mean_slope(const RouteGradients& d) const {
    float sum = 0;
    for (Index j = 0; j < route_.chosen; ++j) sum += d.weights.floats(token_)[j] * weight(j);
    return sum;
  }

  /// What a choice adds to the gradients of its own logit and scale.
  LOCKSTEP_INLINE float logit_slope(const RouteGradients& d, Index j, float mean) const {
    return share(j) * (d.weights.floats(token_)[j] * route_.scale_of(choices_[j]) -
                       (route_.renormalises ? mean : 0));
  }
  LOCKSTEP_INLINE float scale_slope(const RouteGradients& d, Index j) const {
    return share(j) * d.weights.floats(token_)[j];
  }

  /// One expert's gradients. `shared` is what it gets through the softmax's denominator.
  LOCKSTEP_INLINE void store_gradients(const RouteGradients& d, Index expert, float shared,
                                       float mean) const {
    float of_scale = 0;
    for (Index j = 0; j < route_.chosen; ++j) {
      if (choices_[j] != expert) continue;
      shared += logit_slope(d, j, mean);
      of_scale = scale_slope(d, j);
    }
    d.logits.store(token_, expert, shared);
    if (!d.expert_scales.empty()) d.expert_scales.floats(token_)[expert] = of_scale;
  }

 private:
  LOCKSTEP_INLINE float share(Index j) const {
    return expf(logits_[choices_[j]] - highest_) / divisor_;
  }

  const Route& route_;
  Index token_;
  const float* logits_;
  const std::int32_t* choices_;
  float highest_ = 0;
  float divisor_ = 1;
};

}  // namespace lockstep
