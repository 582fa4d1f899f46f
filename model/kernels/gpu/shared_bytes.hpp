#pragma once

#include "model/core/numbers.hpp"

namespace lockstep::gpu {

/// Tells the build's report how much shared memory a kernel gets at its launch, which the compiler
/// cannot know. It leaves only a comment in the PTX.
template <int bytes>
LOCKSTEP_INLINE void note_shared_bytes() {
#ifdef __CUDA_ARCH__
  asm volatile("// shared bytes at launch: %0" : : "n"(bytes));
#endif
}

}  // namespace lockstep::gpu
