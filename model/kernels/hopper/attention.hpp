#pragma once

// Attention with the instructions that only sm_90 has. Only a CUDA build for it compiles them.

#include "model/kernels/kernels.hpp"

namespace lockstep::hopper {

/// It reads only the model and the precision, so all rows of a layer go to one kernel.
inline bool takes(const Attention& a) {
  return a.queries.dtype == DType::bf16 && (a.head_size == 64 || a.head_size == 128) &&
         !a.dropout.is_on() && a.score_cap == 0 && a.mask.block == 0;
}

/// Every matrix must have rows that start at multiples of 16 bytes.
void attention(const ExecSpace& space, const Attention& attention);
void attention_backward(const ExecSpace& space, const Attention& attention,
                        const AttentionGradients& gradients);

}  // namespace lockstep::hopper
