#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "model/core/numbers.hpp"

namespace lockstep {

enum class Decay { constant, linear, cosine, polynomial };

/// The curve of a warm-up.
enum class Rise { linear, logarithmic };

/// Trainers share their curves, but give step s the value at s - 1, s - 2 and s, in this order.
enum class ScheduleTiming { transformers, deepspeed, olmo };

/// By default, the learning-rate schedules of transformers' `get_scheduler`.
struct Schedule {
  /// Where the polynomial schedule, of degree one, ends unless it is given a floor.
  static constexpr double polynomial_floor = 1e-7;
  static constexpr Index most_steps = Index{1} << 40;

  double peak = 0;
  Decay decay = Decay::constant;
  Index warmup_steps = 0;
  std::optional<double> floor = {};  ///< Where the decay ends.
  Rise rise = Rise::linear;
  double start_share = 0;  ///< Of the peak, where the warm-up starts.
  ScheduleTiming timing = ScheduleTiming::transformers;
  double epoch_factor = 1;  ///< Each finished epoch multiplies the rate by it.

  double end() const { return floor.value_or(decay == Decay::polynomial ? polynomial_floor : 0); }

  /// `step` counts from 1.
  double rate(Index step, Index total_steps, Index finished_epochs = 0) const {
    const double factor = std::pow(epoch_factor, static_cast<double>(finished_epochs));
    if (timing == ScheduleTiming::deepspeed) return factor * deepspeed_rate(step, total_steps);
    const Index place = timing == ScheduleTiming::olmo ? step : step - 1;
    return factor * (place < warmup_steps ? rising(place, warmup_steps)
                                          : falling(place, warmup_steps, total_steps));
  }

 private:
  /// DeepSpeed warms up for at least two steps, and its cosine alone has no delay as it falls.
  double deepspeed_rate(Index step, Index total_steps) const {
    const bool is_cosine = decay == Decay::cosine;
    if (step == 1) return is_cosine ? 0 : peak * start_share;
    const Index warmup = std::max<Index>(warmup_steps, 2);
    if (step - 2 < warmup) return rising(step - 2, warmup);
    return falling(is_cosine ? step - 1 : step - 2, warmup, total_steps);
  }

  double rising(Index place, Index warmup) const {
    const auto done = static_cast<double>(place);
    const auto all = static_cast<double>(warmup);
    const double risen =
        rise == Rise::linear ? done / all : std::log(done + 1) / std::log(std::max(all, 2.0));
    return peak * (start_share + (1 - start_share) * risen);
  }

  double falling(Index place, Index warmup, Index total_steps) const {
    if (decay == Decay::constant) return peak;
    const double progress = static_cast<double>(place - warmup) /
                            static_cast<double>(std::max<Index>(1, total_steps - warmup));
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
