#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "model/core/numbers.hpp"

namespace lockstep {

/// Rows of 4-bit numbers, two to a byte with the low half first. Each block of them has a scale.
struct Mxfp4Rows {
  static constexpr Index block = 32;

  std::span<const std::byte> pairs;
  std::span<const std::byte> scales;
  Index columns = 0;

  /// Inline, since it is called for each weight.
  float at(Index row, Index column) const {
    static constexpr std::array<float, 16> values{0,     0.5F,  1,  1.5F,  2,  3,  4,  6,
                                                  -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
    const Index index = row * columns + column;
    const auto code = std::to_integer<unsigned>(pairs[index / 2]) >> (index % 2 * 4) & 15U;
    // The scale is an exponent of fp32, but for the lowest. The highest stands for NaN.
    const auto exponent = std::to_integer<std::uint32_t>(scales[index / block]);
    return values[code] * (exponent == 0 ? 0x1p-127F : bits_as<float>(exponent << 23));
  }
};

}  // namespace lockstep
