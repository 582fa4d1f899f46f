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

/// Added to a number under 2^51, this leaves the nearest integer in a double's low bits. Vectors
/// convert so where they have no instruction for 64-bit integers.
inline constexpr double integer_shift = 0x1.8p52;

LOCKSTEP_INLINE Fixed nearest_small_integer(float value) {
  return bits_as<Fixed>(value + integer_shift) - bits_as<Fixed>(integer_shift);
}

LOCKSTEP_INLINE double small_integer_as_double(Fixed value) {
  return bits_as<double>(static_cast<std::uint64_t>(value) +
                         bits_as<std::uint64_t>(integer_shift)) -
         integer_shift;
}

/// These integers are in the order of the magnitudes, with NaN above infinity.
LOCKSTEP_INLINE std::int32_t magnitude_bits(float term) {
  return bits_as<std::int32_t>(term) & 0x7fffffff;
}

/// Where the gradient terms of one tensor are added. A term past the limit adds nothing, since NaNs
/// and infinities would become integers that can cancel.
struct Accumulator {
  Fixed* sums = nullptr;  ///< Null for a frozen tensor.
  float limit = 0;
  std::int32_t* rejected = nullptr;  ///< Raised to the `magnitude_bits` of each such term.
  /// `fixed_units` over the loss scale: terms arrive scaled, and the sums are not. Fewer for a
  /// gradient that needs a coarser unit.
  float units = fixed_units;

  LOCKSTEP_INLINE Fixed convert(float term) const {
    return static_cast<Fixed>(rintf(term * units));
  }
};

}  // namespace lockstep
