#pragma once

#include "model/core/random.hpp"
#include "model/core/state.hpp"

namespace lockstep {

/// How an optimizer's running means are stored between updates. They are always updated in fp32.
enum class MomentType { fp32, bf16, int8 };

constexpr Index size_of(MomentType type) {
  if (type == MomentType::fp32) return 4;
  return type == MomentType::bf16 ? 2 : 1;
}

/// The "dynamic" 8-bit code of bitsandbytes, for a value's share of the largest magnitude in its
/// span. Each of seven decades is cut into twice as many equal cells as the one below it, and a
/// code stands for the middle of a cell. Codes ascend with their values, and the last stands for 1.
template <bool is_signed>
struct DynamicCode {
  static constexpr int zero = is_signed ? 127 : 0;
  static constexpr int last = 255;

  struct Decade {
    float start;
    float cell;
    int first;  ///< Its codes' distances from `zero` start here,
    int end;    ///< and stop short of this.

    LOCKSTEP_INLINE constexpr float value(int distance) const {
      return start + (static_cast<float>(distance - first) + 0.5F) * cell;
    }
  };

  template <int number>
  LOCKSTEP_INLINE static constexpr Decade decade() {
    constexpr int cells = (is_signed ? 1 : 2) << number;
    constexpr int first = is_signed ? cells : cells - 1;
    double start = 1e-7;
    for (int i = 0; i < number; ++i) start *= 10;
    return {static_cast<float>(start), static_cast<float>(9 * start / cells), first, first + cells};
  }

  /// The highest that `reaches`. Selections in place of a table let loops be vectorised.
  template <int number = 6, class Reaches>
  LOCKSTEP_INLINE static Decade find(const Reaches& reaches) {
    constexpr Decade own = decade<number>();
    if constexpr (number == 0) {
      return own;
    } else {
      constexpr Decade below = decade<number - 1>();
      constexpr float border = (below.value(below.end - 1) + own.value(own.first)) / 2;
      const Decade lower = find<number - 1>(reaches);
      const bool is_own = reaches(own.first, border);
      return {is_own ? own.start : lower.start, is_own ? own.cell : lower.cell,
              is_own ? own.first : lower.first, is_own ? own.end : lower.end};
    }
  }

  LOCKSTEP_INLINE static float decode(int code) {
    const int distance = code < zero ? zero - code : code - zero;
    const float middle =
        find([distance](int first, float /*border*/) { return distance >= first; }).value(distance);
    const float inside = distance == 0 ? 0 : middle;
    const float magnitude = code == last ? 1 : inside;
    return code < zero ? -magnitude : magnitude;
  }

  /// The nearest code, except that an unsigned share does not become zero: a second moment of zero
  /// beside a first moment that is not would leave only epsilon to divide by.
  LOCKSTEP_INLINE static int encode(float share) {
    constexpr Decade lowest = decade<0>();
    constexpr Decade highest = decade<6>();
    constexpr float zero_border = is_signed ? lowest.value(lowest.first) / 2 : 0;
    constexpr float one_border = (highest.value(highest.end - 1) + 1) / 2;
    const float magnitude = fabsf(share);
    const Decade own =
        find([magnitude](int /*first*/, float border) { return magnitude > border; });
    const float above = magnitude > own.start ? magnitude - own.start : 0;
    const int unbounded = own.first + static_cast<int>(above / own.cell);
    const int bounded = unbounded < own.end ? unbounded : own.end - 1;
    const int distance = magnitude > zero_border ? bounded : 0;
    const int code = share < 0 ? zero - distance : zero + distance;
    return share > one_border ? last : code;
  }

  LOCKSTEP_INLINE static std::uint8_t encode(float value, float scale) {
    return static_cast<std::uint8_t>(encode(value / (scale > 0 ? scale : 1)));
  }
};

/// Rounds away from zero with a chance that grows with the distance from the bf16 number below, so
/// that a change of less than half a spacing is kept on average. `noise` has 16 random bits.
LOCKSTEP_INLINE std::uint16_t to_bf16_stochastically(float value, std::uint32_t noise) {
  return static_cast<std::uint16_t>((bits_as<std::uint32_t>(value) + noise) >> 16);
}

/// One running mean of a run of a tensor's elements, which starts on a block boundary.
struct Moment {
  static constexpr Index roundings_in_a_draw = 4;

  void* values = nullptr;
  MomentType type = MomentType::fp32;
  bool is_signed = true;
  float* scales = nullptr;  ///< Of int8.
  RandomStream draws{0};    ///< For bf16: those of this tensor, moment and update.
  Index first = 0;          ///< In the tensor.

  template <class T>
  LOCKSTEP_INLINE T* as() const {
    return static_cast<T*>(values);
  }

  LOCKSTEP_INLINE float load(Index i) const {
    if (type == MomentType::fp32) return as<float>()[i];
    if (type == MomentType::bf16) return from_bf16(as<std::uint16_t>()[i]);
    const int code = as<std::uint8_t>()[i];
    return scales[i / span_size] *
           (is_signed ? DynamicCode<true>::decode(code) : DynamicCode<false>::decode(code));
  }

  /// `largest` is the largest magnitude among the span's new values, all of which have been loaded.
  LOCKSTEP_INLINE void store(Index i, float value, float largest) const {
    if (type == MomentType::fp32) {
      as<float>()[i] = value;
    } else if (type == MomentType::bf16) {
      const std::uint64_t drawn = draws.bits((first + i) / roundings_in_a_draw);
      const auto noise = static_cast<std::uint16_t>(drawn >> (i % roundings_in_a_draw * 16));
      as<std::uint16_t>()[i] = to_bf16_stochastically(value, noise);
    } else {
      as<std::uint8_t>()[i] = is_signed ? DynamicCode<true>::encode(value, largest)
                                        : DynamicCode<false>::encode(value, largest);
      if (i % span_size == 0) scales[i / span_size] = largest;
    }
  }

  /// `start` is on a block boundary.
  Moment from(Index start) const {
    Moment rest = *this;

    rest.values = as<std::byte>() + start * size_of(type);
    if (scales != nullptr) rest.scales += start / span_size;
    rest.first += start;
    return rest;
  }
};

}  // namespace lockstep
