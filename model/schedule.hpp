#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "model/core/numbers.hpp"

namespace lockstep {

/// The curve after the warm-up. That of `wsd` is constant, and a cooldown ends it.
enum class Decay { constant, linear, cosine, polynomial, wsd, inverse_sqrt };

/// A last decay, from the rate that the curve has reached. The steps before it do not depend on it,
/// so one run can be the start of many.
struct Cooldown {
  enum class Shape { cosine, linear, one_minus_sqrt };

  Index steps = 0;
  Shape shape = Shape::cosine;

  double share_left(double progress) const {
    if (shape == Shape::cosine) return 0.5 * (1 + std::cos(std::numbers::pi * progress));
    return 1 - (shape == Shape::linear ? progress : std::sqrt(progress));
  }
};

/// The curve of a warm-up.
enum class Rise { linear, logarithmic };

/// Trainers share their curves, but give step s the value at s - 1, s - 2 and s, in this order.
enum class ScheduleTiming { transformers, deepspeed, olmo };

/// By default, the learning-rate schedules of transformers' `get_scheduler`.
struct Schedule {
  /// Where the polynomial schedule, of degree one, ends unless it is given a floor.
  static constexpr double polynomial_floor = 1e-7;
  static constexpr Index timescale_without_warmup = 10'000;
  static constexpr Index most_steps = Index{1} << 40;

  double peak = 0;
  Decay decay = Decay::constant;
  Index warmup_steps = 0;
  std::optional<double> floor = {};  ///< Where the decay ends.
  Rise rise = Rise::linear;
  double start_share = 0;  ///< Of the peak, where the warm-up starts.
  ScheduleTiming timing = ScheduleTiming::transformers;
  double epoch_factor = 1;  ///< Each finished epoch multiplies the rate by it.
  Cooldown cooldown = {};
  std::optional<Index> span = {};  ///< The steps that the curve is drawn over, if not the run's.
  std::optional<Index> timescale = {};  ///< Of the inverse square root.

  bool curve_follows_length() const {
    return decay == Decay::linear || decay == Decay::cosine || decay == Decay::polynomial;
  }
  double end() const { return floor.value_or(decay == Decay::polynomial ? polynomial_floor : 0); }

  /// `step` counts from 1. Steps that made no update may have `held_back` the curve. They do not
  /// delay a cooldown, which would then never end.
  double rate(Index step, Index total_steps, Index finished_epochs = 0, Index held_back = 0) const {
    const double factor = std::pow(epoch_factor, static_cast<double>(finished_epochs));
    const Index curve_steps = span.value_or(total_steps);
    const Index last_on_curve = total_steps - cooldown.steps;
    const Index cooled = step - last_on_curve - (timing == ScheduleTiming::olmo ? 0 : 1);
    if (cooldown.steps == 0 || cooled <= 0) return factor * on_curve(step - held_back, curve_steps);
    const double reached = on_curve(std::max<Index>(step - held_back - cooled, 1), curve_steps);
    const double progress = static_cast<double>(cooled) / static_cast<double>(cooldown.steps);
    return factor * ((reached - end()) * cooldown.share_left(progress) + end());
  }

 private:
  double on_curve(Index step, Index curve_steps) const {
    if (timing == ScheduleTiming::deepspeed) return deepspeed_rate(step, curve_steps);
    const Index place = timing == ScheduleTiming::olmo ? step : step - 1;
    return place < warmup_steps ? rising(place, warmup_steps)
                                : falling(place, warmup_steps, curve_steps);
  }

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
    if (decay == Decay::constant || decay == Decay::wsd) return peak;
    const auto done = static_cast<double>(place - warmup);
    if (decay == Decay::inverse_sqrt) {
      const auto scale =
          static_cast<double>(timescale.value_or(warmup > 0 ? warmup : timescale_without_warmup));
      return (peak - end()) / std::sqrt((done + scale) / scale) + end();
    }
    const double progress =
        std::min(done / static_cast<double>(std::max<Index>(1, total_steps - warmup)), 1.0);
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
