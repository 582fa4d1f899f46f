#pragma once

#include "model/core/tensor_spec.hpp"

namespace lockstep {

/// The 4-bit NormalFloat of the QLoRA paper, in the layout of bitsandbytes. Weights lie in the
/// order of a matrix with a row for each output.
struct Nf4Block {
  /// So many neighbouring weights share a scale.
  static constexpr Index run = 64;

  // NOLINTBEGIN(modernize-avoid-c-arrays): a GPU cannot call std::array's members
  std::uint8_t pairs[block_size / 2];  ///< The high half of a byte comes first.
  float scales[block_size / run];
  // NOLINTEND(modernize-avoid-c-arrays)

  /// Quantiles of the normal distribution, scaled to end at -1 and 1.
  LOCKSTEP_INLINE static constexpr float value_of(unsigned code) {
    const auto of_four = [code](float a, float b, float c, float d) {
      const float low = (code & 1U) == 0 ? a : b;
      const float high = (code & 1U) == 0 ? c : d;
      return (code & 2U) == 0 ? low : high;
    };
    if (code < 4) return of_four(-1, -0.696192801F, -0.525073051F, -0.394917488F);
    if (code < 8) return of_four(-0.284441382F, -0.18477343F, -0.0910500363F, 0);
    if (code < 12) return of_four(0.0795802996F, 0.160930201F, 0.246112302F, 0.337915242F);
    return of_four(0.440709829F, 0.562617004F, 0.722956836F, 1);
  }

  /// The product is exact in fp32 but for one rounding, and is then rounded to `dtype`.
  LOCKSTEP_INLINE static float weight_of(unsigned code, float scale, DType dtype) {
    return rounded_to(dtype, value_of(code) * scale);
  }

  LOCKSTEP_INLINE unsigned code_at(Index i) const {
    return i % 2 == 0 ? pairs[i / 2] >> 4U : pairs[i / 2] & 15U;
  }
  LOCKSTEP_INLINE float at(Index i, DType dtype) const {
    return weight_of(code_at(i), scales[i / run], dtype);
  }
};

LOCKSTEP_INLINE float nf4_weight(const Nf4Block* blocks, Index number, DType dtype) {
  return blocks[number / block_size].at(number % block_size, dtype);
}

/// Gives each run its largest magnitude as its scale, and each weight the nearest code. The last
/// block may be short.
void encode_nf4(const float* weights, Index count, Nf4Block* blocks);

}  // namespace lockstep
