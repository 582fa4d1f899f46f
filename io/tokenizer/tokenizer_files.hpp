#pragma once

#include <map>
#include <optional>
#include <string>

#include "io/json.hpp"
#include "io/tokenizer/tokenizer.hpp"

namespace lockstep {

/// What the tokenizer's files in a model folder say between them.
struct TokenizerFiles {
  Tokenizer tokenizer;
  /// Spellings by role, such as `eos_token`; templates see them as variables.
  std::map<std::string, std::string> named_tokens = {};
  std::optional<Token> end_token = {};
  Json chat_templates = {};
  /// Whether decoded text loses the spaces before punctuation.
  bool tidies_spaces = false;
  /// Of everything but the templates.
  std::uint64_t fingerprint = 0;
};

TokenizerFiles read_tokenizer_files(const Path& model_folder);

}  // namespace lockstep
