#pragma once

// Which kernel takes which rows of a micro-batch in 16 bits. The rule reads only shapes and the
// architecture, and never asks the library, so no rank can choose differently.

#include <optional>
#include <vector>

#include "model/kernels/gpu/dense_attention.hpp"
#include "model/kernels/gpu/gpu.hpp"

namespace lockstep::gpu {

struct AttentionCall {
  RowRange range;
  /// For the library, which runs `whole` in parts. Without it the rows go to flash attention.
  std::optional<DenseProblem> problem = {};
  DenseShape whole = {};
};

/// For a forward pass the gradients are empty. It reads no device memory.
std::vector<AttentionCall> attention_calls(const Attention& attention, const DenseHeads& gradients,
                                           std::optional<int> library_architecture);

}  // namespace lockstep::gpu
