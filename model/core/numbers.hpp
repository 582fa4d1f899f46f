#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define LOCKSTEP_INLINE __host__ __device__ __forceinline__
#else
#define LOCKSTEP_INLINE inline __attribute__((always_inline))
#endif

namespace lockstep {

using Index = std::int64_t;

LOCKSTEP_INLINE constexpr Index ceil_div(Index value, Index divisor) {
  return (value + divisor - 1) / divisor;
}

LOCKSTEP_INLINE constexpr Index round_up(Index value, Index multiple) {
  return ceil_div(value, multiple) * multiple;
}

template <class To, class From>
LOCKSTEP_INLINE To bits_as(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

enum class DType { fp32, bf16, fp16 };

LOCKSTEP_INLINE constexpr Index size_of(DType dtype) { return dtype == DType::fp32 ? 4 : 2; }

constexpr const char* name_of(DType dtype) {
  if (dtype == DType::fp32) return "fp32";
  return dtype == DType::bf16 ? "bf16" : "fp16";
}

LOCKSTEP_INLINE float from_bf16(std::uint16_t bits) {
  return bits_as<float>(static_cast<std::uint32_t>(bits) << 16);
}

/// Rounds to nearest, ties to even.
LOCKSTEP_INLINE std::uint16_t to_bf16(float value) {
  const auto bits = bits_as<std::uint32_t>(value);
  const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
  const std::uint32_t rounded = (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
  return static_cast<std::uint16_t>(is_nan ? 0x7fc0U : rounded);
}

LOCKSTEP_INLINE float from_fp16(std::uint16_t bits) {
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::uint32_t magnitude = bits & 0x7fffU;
  if (magnitude >= 0x7c00U) return bits_as<float>(sign | 0x7f800000U | (magnitude << 13));
  // The product moves the exponent's bias and normalises subnormals, exactly.
  return bits_as<float>(sign | (magnitude << 13)) * 0x1p112F;
}

/// Rounds to nearest, ties to even.
LOCKSTEP_INLINE std::uint16_t to_fp16(float value) {
  const auto bits = bits_as<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & 0x7fffffffU;
  std::uint32_t result = 0;
  if (magnitude >= bits_as<std::uint32_t>(65536.0F)) {
    result = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
  } else if (magnitude < bits_as<std::uint32_t>(0x1p-14F)) {
    // Floats near 0.5 are spaced like fp16 subnormals, so the addition does the rounding.
    result = bits_as<std::uint32_t>(fabsf(value) + 0.5F) - bits_as<std::uint32_t>(0.5F);
  } else {
    result = (magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
  }
  return static_cast<std::uint16_t>(((bits >> 16) & 0x8000U) | result);
}

LOCKSTEP_INLINE float rounded_to(DType dtype, float value) {
  if (dtype == DType::fp32) return value;
  return dtype == DType::bf16 ? from_bf16(to_bf16(value)) : from_fp16(to_fp16(value));
}

LOCKSTEP_INLINE float load_number(const void* array, DType dtype, Index index) {
  if (dtype == DType::fp32) return static_cast<const float*>(array)[index];
  const std::uint16_t bits = static_cast<const std::uint16_t*>(array)[index];
  return dtype == DType::bf16 ? from_bf16(bits) : from_fp16(bits);
}

LOCKSTEP_INLINE void store_number(void* array, DType dtype, Index index, float value) {
  if (dtype == DType::fp32) {
    static_cast<float*>(array)[index] = value;
  } else {
    static_cast<std::uint16_t*>(array)[index] =
        dtype == DType::bf16 ? to_bf16(value) : to_fp16(value);
  }
}

}  // namespace lockstep
