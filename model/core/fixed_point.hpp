#pragma once

#include <cstdint>

#include "model/core/numbers.hpp"

namespace lockstep {

/// A gradient in units of 2^-44. Integers add to the same total in any order, which is what frees
/// the result from the layout.
using Fixed = std::int64_t;
inline constexpr float fixed_units = 0x1p44F;

/// The magnitude that each of `terms` terms must stay under for no partial sum to overflow. It is
/// a little under 2^19 / terms, to allow for the rounding of the quotient and of each term.
inline float term_limit(Index terms) {
  return static_cast<float>(0x1p19 * (1.0 - 0x1p-20) / static_cast<double>(terms > 0 ? terms : 1));
}

/// False for NaN too.
LOCKSTEP_INLINE bool within(float term, float limit) { return fabsf(term) < limit; }

/// Rounds to nearest, ties to even. The term must be within its limit.
LOCKSTEP_INLINE Fixed to_fixed(float term) { return static_cast<Fixed>(rintf(term * fixed_units)); }

LOCKSTEP_INLINE float from_fixed(Fixed total) { return static_cast<float>(total) / fixed_units; }

/// Where the gradient terms of one tensor are added. A term past the limit adds nothing and raises
/// `rejected`, since NaNs and infinities would become integers that can cancel.
struct Accumulator {
  Fixed* sums = nullptr;  ///< Null for a frozen tensor.
  float limit = 0;
  std::int32_t* rejected = nullptr;
  /// `fixed_units` over the loss scale: terms arrive scaled, and the sums are not.
  float units = fixed_units;

  LOCKSTEP_INLINE Fixed convert(float term) const {
    return static_cast<Fixed>(rintf(term * units));
  }
};

}  // namespace lockstep
