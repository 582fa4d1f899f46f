#pragma once

// Which calls of the gated delta rule a GPU takes in chunks. The self-test asks in every build.

#include "model/kernels/recurrence.hpp"

namespace lockstep::gpu::delta {

/// Of keys and of values, as in Qwen3.5 and Qwen3-Next.
inline constexpr int head_size = 128;

/// A state's gradient could leave the range of fp16, and a generated token would not fill a chunk.
inline bool suits_tensor_cores(const DeltaRule& a) {
  return a.keys.dtype == DType::bf16 && a.shape.key_size == head_size &&
         a.shape.value_size == head_size && !a.carried.continues;
}

}  // namespace lockstep::gpu::delta
