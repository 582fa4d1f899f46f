#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "model/core/numbers.hpp"

namespace lockstep {

enum class Decay { constant, linear, cosine, polynomial };

/// The learning-rate schedules of transformers' `get_scheduler`.
struct Schedule {
  /// Where the polynomial schedule, of degree one, ends unless it is given a floor.
  static constexpr double polynomial_floor = 1e-7;

  double peak = 0;
  Decay decay = Decay::constant;
  Index warmup_steps = 0;
  std::optional<double> floor = {};  ///< Where the decay ends.

  double end() const { return floor.value_or(decay == Decay::polynomial ? polynomial_floor : 0); }

  /// `step` counts from 1, and uses the schedule's value at `step - 1`.
  double rate(Index step, Index total_steps) const {
    const auto done = static_cast<double>(step - 1);
    const auto warmup = static_cast<double>(warmup_steps);
    if (done < warmup) return peak * (done / warmup);
    const double progress =
        (done - warmup) / std::max(1.0, static_cast<double>(total_steps) - warmup);
    if (decay == Decay::constant) return peak;
    const double left =
        decay == Decay::cosine ? 0.5 * (1 + std::cos(std::numbers::pi * progress)) : 1 - progress;
    return (peak - end()) * left + end();
  }
};

/// OLMo's warm-up of clipping: the first steps have a multiple of the limit.
struct ClipWarmup {
  Index steps = 0;
  double factor = 1;

  /// `step` counts from 1.
  double factor_at(Index step) const { return step <= steps ? factor : 1; }
};

}  // namespace lockstep
