#pragma once

#include <functional>
#include <optional>
#include <string>

#include "io/weights/model_folder.hpp"

namespace lockstep {

struct ExportOrder {
  Path folder;
  std::optional<DType> dtype;  ///< By default one that keeps what was learned.
  Index file_bytes = ModelExport::usual_file_bytes;
  /// For a merge, as it was typed. By default the base is as it was trained on.
  std::string quantize = {};
  bool includes_base = true;                ///< Of an adapter that has its own.
  std::optional<Path> holder_of_base = {};  ///< The adapter folder with that base, if not this one.
  /// Gets the folder once it holds all else, and before it is published.
  std::function<void(const Path&)> add_card = [](const Path& /*folder*/) {};
};

/// Writes a whole model whose weights include a LoRA adapter, and returns their type. That is fp32
/// by default, since the sum of a 16-bit weight and its change seldom fits 16 bits. An empty
/// `base_model` is the one that the adapter names.
DType merge_adapter(const Path& adapter, const std::string& base_model, const ExportOrder& order);

}  // namespace lockstep
