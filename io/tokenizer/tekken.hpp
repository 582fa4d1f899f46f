#pragma once

#include <string>
#include <string_view>

#include "io/text/json.hpp"
#include "io/tokenizer/vocabulary.hpp"

namespace lockstep::tokenizing {

/// Mistral's `tekken.json`: a list of ranks, whose ids follow those of the special tokens.
struct Tekken {
  std::string pattern;
  Json special_tokens;  ///< Like the `added_tokens` of a `tokenizer.json`.
  Vocabulary ranks;     ///< By id, and only those that the model uses.

  static Tekken parse(std::string_view text);
};

}  // namespace lockstep::tokenizing
