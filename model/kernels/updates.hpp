#pragma once

#include "model/core/fixed_point.hpp"
#include "model/core/matrix.hpp"
#include "model/kernels/adamw.hpp"
#include "model/kernels/moment.hpp"

namespace lockstep {

/// A step's gradient: integer sums, which are left as zeros for the next step, or their rounding.
struct Totals {
  Fixed* sums = nullptr;
  const float* rounded = nullptr;

  LOCKSTEP_INLINE float take(Index i) const {
    if (sums == nullptr) return rounded[i];
    const float total = from_fixed(sums[i]);
    sums[i] = 0;
    return total;
  }

  Totals from(Index start) const {
    return sums == nullptr ? Totals{nullptr, rounded + start} : Totals{sums + start};
  }
};

// An update is for a run of one tensor's elements that starts on a block boundary. Calling it
// advances one element's moments, which the caller loads and stores, and does all the rest.

struct AdamWUpdate {
  static constexpr int moment_count = 2;

  AdamWStep step;
  Index count = 0;
  Totals gradient;
  float* master = nullptr;
  Moment first_moment;
  Moment second_moment;
  Matrix compute = {};  ///< One row that receives the rounded weights, unless it is empty.

  LOCKSTEP_INLINE const Moment& moment(int number) const {
    return number == 0 ? first_moment : second_moment;
  }
  LOCKSTEP_INLINE void operator()(Index i, float* moments) const {
    adamw_element(step, gradient.take(i), master[i], moments[0], moments[1]);
    if (!compute.empty()) compute.store(0, i, master[i]);
  }

  AdamWUpdate part(Index start, Index length) const {
    return {step,
            length,
            gradient.from(start),
            master + start,
            first_moment.from(start),
            second_moment.from(start),
            compute.column_range(start, length)};
  }
};

/// Muon's first half: the direction with Nesterov's momentum, before it is made orthogonal.
struct DirectionUpdate {
  static constexpr int moment_count = 1;

  float gradient_factor = 1;
  float one_minus_momentum = 1;
  Index count = 0;
  Totals gradient;
  Moment momentum;
  std::uint16_t* direction = nullptr;  ///< In bf16.

  LOCKSTEP_INLINE std::uint16_t advance(float total, float& mean) const {
    const float clipped = total * gradient_factor;
    mean += (clipped - mean) * one_minus_momentum;
    return to_bf16(mean + (clipped - mean) * one_minus_momentum);
  }

  LOCKSTEP_INLINE const Moment& moment(int /*number*/) const { return momentum; }
  LOCKSTEP_INLINE void operator()(Index i, float* moments) const {
    direction[i] = advance(gradient.take(i), moments[0]);
  }

  DirectionUpdate part(Index start, Index length) const {
    return {gradient_factor,      one_minus_momentum,   length,
            gradient.from(start), momentum.from(start), direction + start};
  }
};

}  // namespace lockstep
