#pragma once

#include <cmath>

#include "model/core/numbers.hpp"

namespace lockstep {

struct AdamWSettings {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  double clip_norm = 1;  ///< 0 is off.
};

/// The scalars of one update. They are computed once, on the host, so that every place that
/// updates an element starts from the same bits.
struct AdamWStep {
  float clip_factor;
  float decay_factor;
  float one_minus_beta1;
  float beta2;
  float one_minus_beta2;
  float second_correction_root;
  float epsilon;
  float step_size;

  /// `update` counts from 1. The gradient is multiplied by `gradient_factor` first.
  AdamWStep(const AdamWSettings& settings, double rate, Index update, float gradient_factor,
            bool decays)
      : clip_factor(gradient_factor),
        decay_factor(static_cast<float>(decays ? 1 - rate * settings.weight_decay : 1)),
        one_minus_beta1(static_cast<float>(1 - settings.beta1)),
        beta2(static_cast<float>(settings.beta2)),
        one_minus_beta2(static_cast<float>(1 - settings.beta2)),
        second_correction_root(static_cast<float>(std::sqrt(1 - std::pow(settings.beta2, update)))),
        epsilon(static_cast<float>(settings.epsilon)),
        step_size(static_cast<float>(rate / (1 - std::pow(settings.beta1, update)))) {}
};

/// PyTorch's AdamW for one element. It uses only correctly rounded operations and is compiled
/// without contraction, so scalar, vector and device code agree.
LOCKSTEP_INLINE void adamw_element(const AdamWStep& step, float gradient, float& weight,
                                   float& first_moment, float& second_moment) {
  gradient *= step.clip_factor;
  first_moment += (gradient - first_moment) * step.one_minus_beta1;
  second_moment = second_moment * step.beta2 + step.one_minus_beta2 * gradient * gradient;
  const float denominator = sqrtf(second_moment) / step.second_correction_root + step.epsilon;
  weight = weight * step.decay_factor - step.step_size * first_moment / denominator;
}

}  // namespace lockstep
