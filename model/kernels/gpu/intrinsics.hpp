#pragma once

// The few places where a GPU runs other code than a CPU does for the same kernel.

#include "model/core/numbers.hpp"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#ifdef __CUDA_ARCH__
#define LOCKSTEP_UNROLL _Pragma("unroll")
#define LOCKSTEP_KEEP_LOOP _Pragma("unroll 1")
#else
#define LOCKSTEP_UNROLL
#define LOCKSTEP_KEEP_LOOP
#endif

namespace lockstep::gpu {

/// Both round to nearest, ties to even; they differ only in which NaN they give.
LOCKSTEP_INLINE std::uint16_t narrow(DType dtype, float value) {
#ifdef __CUDA_ARCH__
  return dtype == DType::bf16 ? __bfloat16_as_ushort(__float2bfloat16_rn(value))
                              : __half_as_ushort(__float2half_rn(value));
#else
  return dtype == DType::bf16 ? to_bf16(value) : to_fp16(value);
#endif
}

/// The first value is in the low half. A GPU rounds both with one instruction.
LOCKSTEP_INLINE std::uint32_t narrow_pair(DType dtype, float first, float second) {
#ifdef __CUDA_ARCH__
  if (dtype == DType::bf16) return bits_as<std::uint32_t>(__floats2bfloat162_rn(first, second));
  return bits_as<std::uint32_t>(__floats2half2_rn(first, second));
#else
  return narrow(dtype, first) | static_cast<std::uint32_t>(narrow(dtype, second)) << 16;
#endif
}

LOCKSTEP_INLINE float widen_fp16(std::uint16_t bits) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(bits));
#else
  return from_fp16(bits);
#endif
}

/// To 16 aligned bytes of device memory. nvcc would take a plain assignment apart where two
/// branches end alike.
template <class Word>
LOCKSTEP_INLINE void store_four_words(void* address, const Word* words) {
#ifdef __CUDA_ARCH__
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(__cvta_generic_to_global(address)), "r"(bits_as<unsigned>(words[0])),
                 "r"(bits_as<unsigned>(words[1])), "r"(bits_as<unsigned>(words[2])),
                 "r"(bits_as<unsigned>(words[3]))
               : "memory");
#else
  memcpy(address, words, 4 * sizeof(Word));
#endif
}

/// These three are approximate on a GPU, and the same every time. They are not for AdamW.
LOCKSTEP_INLINE float quick_exp(float x) {
#ifdef __CUDA_ARCH__
  return __expf(x);
#else
  return expf(x);
#endif
}

LOCKSTEP_INLINE float quick_reciprocal(float x) {
#ifdef __CUDA_ARCH__
  return __fdividef(1.0F, x);
#else
  return 1.0F / x;
#endif
}

/// It has no branch. The GPU's own instruction has only 11 bits, too few for a cap of 50.
LOCKSTEP_INLINE float quick_tanh(float x) {
  const float size = fabsf(x);
  const float square = x * x;
  const float series =
      1 + square * (-1.0F / 3 +
                    square * (2.0F / 15 + square * (-17.0F / 315 + square * (62.0F / 2835))));
  const float quotient = 1 - 2 * quick_reciprocal(1 + quick_exp(2 * size));
  return size < 0.3F ? x * series : copysignf(quotient, x);
}

LOCKSTEP_INLINE float quick_inverse_sqrt(float x) {
#ifdef __CUDA_ARCH__
  return rsqrtf(x);
#else
  return 1.0F / sqrtf(x);
#endif
}

}  // namespace lockstep::gpu
