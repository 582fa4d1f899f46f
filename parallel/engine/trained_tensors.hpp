#pragma once

#include <vector>

#include "model/core/tensor_spec.hpp"

namespace lockstep {

/// Those that are not frozen, in order: all that a checkpoint or an export holds.
inline std::vector<TensorSpec> trained_tensors(std::vector<TensorSpec> tensors) {
  std::erase_if(tensors, [](const TensorSpec& tensor) { return tensor.frozen; });
  return tensors;
}

inline Index count_elements(const std::vector<TensorSpec>& tensors) {
  Index count = 0;
  for (const TensorSpec& tensor : tensors) count += tensor.elements();
  return count;
}

}  // namespace lockstep
