#pragma once

#include <cstdint>

#include "model/core/numbers.hpp"

namespace lockstep {

/// Random numbers as a pure function of a key and a counter (SplitMix64), so that they do not
/// depend on who asks or in what order.
class RandomStream {
 public:
  LOCKSTEP_INLINE explicit RandomStream(std::uint64_t seed) : key_(mix(seed)) {}

  /// An independent stream for one purpose, tensor or epoch.
  LOCKSTEP_INLINE RandomStream branch(std::uint64_t name) const { return RandomStream(bits(name)); }

  LOCKSTEP_INLINE std::uint64_t bits(std::uint64_t counter) const {
    return mix(key_ + (counter + 1) * 0x9e3779b97f4a7c15ULL);
  }

  /// From 0 up to, but not including, 1.
  LOCKSTEP_INLINE double uniform(std::uint64_t counter) const {
    return static_cast<double>(bits(counter) >> 11) * 0x1p-53;
  }

  /// Standard normal, by the Box-Muller transform.
  LOCKSTEP_INLINE float normal(std::uint64_t counter) const {
    const std::uint64_t drawn = bits(counter);
    const float radius = static_cast<float>((drawn >> 24) + 1) * 0x1p-40F;
    const float turn = static_cast<float>(drawn & 0xffffffU) * 0x1p-24F;
    return sqrtf(-2.0F * logf(radius)) * cosf(6.2831853F * turn);
  }

 private:
  LOCKSTEP_INLINE static std::uint64_t mix(std::uint64_t value) {
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9ULL;
    value = (value ^ (value >> 27)) * 0x94d049bb133111ebULL;
    return value ^ (value >> 31);
  }

  std::uint64_t key_;
};

/// The first branch taken from a recipe's seed.
enum RandomPurpose : std::uint64_t {
  for_initial_weights = 1,
  for_data_order = 2,
  for_dropout = 3,
  for_sampling = 4,
  for_rounding = 5
};

}  // namespace lockstep
