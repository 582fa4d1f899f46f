#pragma once

#include "model/core/numbers.hpp"

namespace lockstep {

/// A function of each element. `gegelu` is of neighbouring pairs, and so halves a row.
struct Activation {
  enum Kind { gelu, gelu_tanh, relu, tanh, clamp, gegelu, identity, sigmoid, soft_cap };

  Kind kind = gelu;
  float limit = INFINITY;  ///< Of `clamp`, `gegelu` and `soft_cap`.

  LOCKSTEP_INLINE Index inputs_per_output() const { return kind == gegelu ? 2 : 1; }
};

/// A function's value, and its derivative by each input.
struct Sloped {
  float value;
  float slope;
  float second_slope = 0;
};

/// Infinities and NaN pass, so that an overflow stays visible.
LOCKSTEP_INLINE Sloped clamped(float x, float lowest, float highest) {
  const bool is_cut = (x < lowest || x > highest) && fabsf(x) < INFINITY;
  if (!is_cut) return {x, 1};
  return {x < lowest ? lowest : highest, 0};
}

LOCKSTEP_INLINE float logistic(float x) { return 1 / (1 + expf(-x)); }

/// limit tanh(x / limit). As in `clamped`, an overflow stays visible.
LOCKSTEP_INLINE Sloped softly_capped(float x, float limit) {
  if (!(fabsf(x) < INFINITY)) return {x, 1};
  const float y = tanhf(x / limit);
  return {limit * y, 1 - y * y};
}

/// x sigmoid(u), given u and its derivative by x.
LOCKSTEP_INLINE Sloped times_sigmoid(float x, float u, float u_slope) {
  const float s = 1 / (1 + expf(-u));
  return {x * s, s + x * s * (1 - s) * u_slope};
}

inline constexpr float gelu_tanh_linear = 1.5957691F;  ///< 2 sqrt(2 / pi)
inline constexpr float gelu_tanh_cubic = 0.044715F;
inline constexpr float inverse_sqrt_two = 0.70710678F;
inline constexpr float inverse_sqrt_two_pi = 0.39894228F;

/// Only `gegelu` reads `second`.
LOCKSTEP_INLINE Sloped evaluate(const Activation& function, float x, float second) {
  switch (function.kind) {
    case Activation::gelu: {
      const float below = 0.5F * (1 + erff(x * inverse_sqrt_two));
      return {x * below, below + x * inverse_sqrt_two_pi * expf(-0.5F * x * x)};
    }
    case Activation::gelu_tanh: {
      const float cubic = gelu_tanh_cubic * x * x;
      return times_sigmoid(x, gelu_tanh_linear * x * (1 + cubic),
                           gelu_tanh_linear * (1 + 3 * cubic));
    }
    case Activation::relu: return x <= 0 ? Sloped{0, 0} : Sloped{x, 1};
    case Activation::tanh: {
      const float y = tanhf(x);
      return {y, 1 - y * y};
    }
    case Activation::clamp: return clamped(x, -function.limit, function.limit);
    case Activation::identity: return {x, 1};
    case Activation::sigmoid: {
      const float y = logistic(x);
      return {y, y * (1 - y)};
    }
    case Activation::soft_cap: return softly_capped(x, function.limit);
    case Activation::gegelu: break;
  }
  const Sloped gate = clamped(x, -INFINITY, function.limit);
  const Sloped linear = clamped(second, -function.limit, function.limit);
  const Sloped gated = times_sigmoid(gate.value, 1.702F * gate.value, 1.702F);
  return {gated.value * (linear.value + 1), gated.slope * gate.slope * (linear.value + 1),
          gated.value * linear.slope};
}

}  // namespace lockstep
