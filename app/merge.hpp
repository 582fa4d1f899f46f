#pragma once

#include <optional>

#include "io/file.hpp"

namespace lockstep {

struct MergeOrder {
  Path adapter;
  std::string base_model;  ///< Empty for the one that the adapter names.
  Path folder;
  std::optional<DType> dtype;  ///< By default the base model's.
  Index file_bytes;
};

/// Writes a whole model whose weights include a LoRA adapter, and returns their type. The sums are
/// taken in fp32 and rounded once.
DType merge_adapter(const MergeOrder& order);

}  // namespace lockstep
