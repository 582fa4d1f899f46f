#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "model/core/numbers.hpp"

namespace lockstep {

enum class Decay { constant, linear, cosine, polynomial };

/// The learning-rate schedules of transformers' `get_scheduler`, at their default settings.
struct Schedule {
  /// Where the polynomial schedule, of degree one, ends.
  static constexpr double polynomial_floor = 1e-7;

  double peak = 0;
  Decay decay = Decay::constant;
  Index warmup_steps = 0;

  /// `step` counts from 1, and uses the schedule's value at `step - 1`.
  double rate(Index step, Index total_steps) const {
    const auto done = static_cast<double>(step - 1);
    const auto warmup = static_cast<double>(warmup_steps);
    if (done < warmup) return peak * (done / warmup);
    const double progress =
        (done - warmup) / std::max(1.0, static_cast<double>(total_steps) - warmup);
    switch (decay) {
      case Decay::linear: return peak * (1 - progress);
      case Decay::cosine: return peak * (0.5 * (1 + std::cos(std::numbers::pi * progress)));
      case Decay::polynomial: return (peak - polynomial_floor) * (1 - progress) + polynomial_floor;
      case Decay::constant: break;
    }
    return peak;
  }
};

}  // namespace lockstep
