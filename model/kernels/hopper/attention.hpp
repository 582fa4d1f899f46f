#pragma once

// Attention with the instructions that only sm_90 has. Only a CUDA build for it compiles them.

#include "model/kernels/kernels.hpp"

namespace lockstep::hopper {

/// It reads only the model and the precision, so all rows of a layer go to one kernel.
inline bool takes(const Attention& a) {
  return a.queries.dtype == DType::bf16 && (a.head_size == 64 || a.head_size == 128) &&
         !a.dropout.is_on() && a.score_cap == 0 && a.mask.block == 0;
}

/// If so, the backward pass should keep the query heads apart, or multiprocessors would be idle.
bool has_few_key_tiles(const Attention& attention);

/// Every matrix must have rows that start at multiples of 16 bytes.
void attention(const ExecSpace& space, const Attention& attention);
/// If the gradients of keys and values are as wide as the queries, each query head writes its own.
void attention_backward(const ExecSpace& space, const Attention& attention,
                        const AttentionGradients& gradients);

}  // namespace lockstep::hopper
