#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>

#include "io/json.hpp"
#include "io/tokenizer/tokenizer.hpp"

namespace lockstep {

/// The files that can hold a vocabulary. Of those that a folder has, the first is used.
inline constexpr std::array vocabulary_files{"cl100k_base.tiktoken", "tokenizer.json",
                                             "tokenizer.model",      "tiktoken.model",
                                             "vocab.json",           "vocab.txt"};
/// The other files that belong to a tokenizer.
inline constexpr std::array tokenizer_side_files{
    "merges.txt",        "tokenizer_config.json", "special_tokens_map.json",
    "added_tokens.json", "chat_template.jinja",   "chat_template.json"};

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
