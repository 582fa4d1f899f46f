#pragma once

#include <algorithm>

#include "model/core/numbers.hpp"

namespace lockstep {

/// Where a dynamic loss scale stands.
struct LossScale {
  double scale = 1;
  Index steps_since_change = 0;  ///< Since the last overflow or growth.
  Index overflows = 0;           ///< Since the last growth.
};

/// The rule of DeepSpeed's dynamic loss scaler, with its defaults.
struct LossScaling {
  /// Beyond it, the limit on a scaled term would near the end of fp32.
  static constexpr double ceiling = 0x1p64;

  double initial = 0x1p16;
  Index window = 1000;   ///< So many clean steps in a row double the scale; with 0, none do.
  Index hysteresis = 2;  ///< From this overflow on after a growth, each halves the scale.
  double floor = 1;

  /// Whether one more overflow would have to take the scale under its floor.
  bool is_exhausted(const LossScale& now) const {
    return now.overflows + 1 >= hysteresis && now.scale <= floor;
  }

  LossScale after_overflow(const LossScale& now) const {
    const bool halves = now.overflows + 1 >= hysteresis;
    return {halves ? std::max(now.scale / 2, floor) : now.scale, 0, now.overflows + 1};
  }

  LossScale after_update(const LossScale& now) const {
    const Index clean = now.steps_since_change + 1;
    if (window == 0 || clean < window) return {now.scale, clean, now.overflows};
    return {std::min(now.scale * 2, ceiling), 0, 0};
  }
};

}  // namespace lockstep
