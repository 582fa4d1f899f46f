#pragma once

#include <algorithm>
#include <cmath>

#include "model/core/numbers.hpp"

namespace lockstep {

/// The recent level of a positive figure, over about the last 20 steps. It uses only correctly
/// rounded operations, since it can decide whether a step updates.
struct RunningLevel {
  static constexpr Index settling_steps = 10;
  Index steps = 0;
  double mean = 0;
  double deviation = 0;  ///< The mean distance from the mean.

  bool is_settled() const { return steps >= settling_steps && mean > 0; }

  /// Whether it is over `factor` times the level, and far outside the usual scatter too.
  bool is_spike(double value, double factor) const {
    return is_settled() && value > factor * mean && value > mean + 8 * deviation;
  }

  /// One spike hardly moves the level, yet a lasting rise is followed.
  void take(double value) {
    const double counted = is_settled() ? std::min(value, 2 * mean) : value;
    const double distance = is_settled() ? std::min(std::abs(value - mean), 4 * mean)
                                         : (steps == 0 ? 0 : std::abs(value - mean));
    const double weight = 1 / static_cast<double>(std::min<Index>(++steps, 20));
    deviation += weight * (distance - deviation);
    mean += weight * (counted - mean);
  }
};

struct Levels {
  RunningLevel loss;
  RunningLevel gradient_norm;
};

}  // namespace lockstep
