#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// How the files of a model differ from the modules of transformers 5, whose names tensors have.
struct FileForm {
  struct Renaming {
    /// The start of a name, or any part of it if it starts with a dot.
    std::string in_model, in_files;
    bool is_usual = true;  ///< New files have it.
  };

  std::vector<Renaming> renamings = {};
  /// The gate, up and down layers, if each expert has tensors of its own.
  std::vector<std::string> expert_layers = {};
  /// Shell patterns for tensors that are not trained, such as a vision tower's. Exports copy them.
  std::vector<std::string> carried = {};
  /// transformers may load it without its towers, under the names of `in_text_model`.
  bool loads_text_alone = false;
};

/// What a name in a model with towers would be without them.
inline std::string in_text_model(std::string name) {
  constexpr std::string_view part = "language_model.";
  const std::size_t at = name.find(part);
  return at == std::string::npos ? name : name.erase(at, part.size());
}

}  // namespace lockstep
