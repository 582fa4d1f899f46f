#pragma once

#include "model/core/random.hpp"

namespace lockstep {

/// Which elements of one row survive. The hash has 32 bits, so that vectors can compute it.
struct DropoutMask {
  std::uint32_t offset, salt, threshold;
  float scale;

  /// Zero for a dropped element, and for the others what keeps the mean.
  LOCKSTEP_INLINE float factor(Index element) const {
    std::uint32_t hash = static_cast<std::uint32_t>(element) * 0x9e3779b9U + offset;
    hash = ((hash ^ (hash >> 16)) * 0x21f0aaadU) ^ salt;
    hash = (hash ^ (hash >> 15)) * 0x735a2d97U;
    return (hash ^ (hash >> 15)) < threshold ? 0.0F : scale;
  }
};

/// Dropout as a pure function of seed, step, example, position, site and element. Nothing is
/// stored: the backward pass and recomputation ask again.
struct Dropout {
  /// By row, the first four of those. With none, nothing is dropped.
  const std::uint64_t* keys = nullptr;
  std::uint32_t site = 0;
  float rate = 0;
  std::int32_t first_head = 0;  ///< In its layer, the number of a call's first head.

  LOCKSTEP_INLINE bool is_on() const { return keys != nullptr; }

  LOCKSTEP_INLINE DropoutMask mask(Index row, Index head = 0) const {
    const auto in_layer = static_cast<std::uint32_t>(first_head) + static_cast<std::uint32_t>(head);
    const std::uint64_t bits = RandomStream(keys[row]).bits(std::uint64_t{site} << 32 | in_layer);
    return {static_cast<std::uint32_t>(bits), static_cast<std::uint32_t>(bits >> 32),
            static_cast<std::uint32_t>(rate * 0x1p32F), 1 / (1 - rate)};
  }
};

}  // namespace lockstep
