#pragma once

#include <map>
#include <string>
#include <vector>

#include "io/system/file.hpp"

namespace lockstep {

/// Where a tensor's elements lie in a file of weights.
struct StoredTensor {
  std::string dtype;  ///< By the names of safetensors, such as "BF16".
  std::vector<Index> shape;
  Index offset = 0;  ///< Of the first element, in bytes.
  Index bytes = 0;
  std::vector<Index> strides = {};  ///< In elements. Empty if they lie in order, without gaps.
};

using StoredTensors = std::map<std::string, StoredTensor>;

/// The most that a file may spend on describing its tensors: room for about 100,000 of them.
inline constexpr Index longest_weights_header = Index{16} << 20;

// These read no weights, and refuse tensors that reach outside the file.
StoredTensors read_safetensors_header(const File& file);
/// A dictionary of tensors from `torch.save`, in the ZIP layout or the older one. Nothing in the
/// file is executed.
StoredTensors read_torch_header(const File& file);

}  // namespace lockstep
