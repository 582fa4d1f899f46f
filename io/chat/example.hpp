#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/core/batch.hpp"

namespace lockstep {

struct TokenSpan {
  Index begin;
  Index end;

  bool operator==(const TokenSpan&) const = default;
};

/// Labels are aligned with the ids, as in transformers. An example to classify has none.
struct Example {
  std::vector<Token> ids;
  std::vector<Token> labels;
  Index first_length = 0;   ///< To classify: the tokens of type 0, which come first.
  Token label = no_target;  ///< To classify: the number of its class.
  /// In order, what the data and not the template put into the prompts. Cutting shortens these.
  std::vector<TokenSpan> prompt_texts = {};
  bool is_given = false;  ///< The record gave these ids, so it is one example whatever its length.
};

/// Tokens for a model to continue. The texts of token-only data are empty without a tokenizer.
struct Prompt {
  std::vector<Token> ids;
  std::string text;
  std::optional<std::string> reference = {};  ///< The answer that the data gives.
  std::vector<Token> reference_ids = {};      ///< Of token-only data.
};

}  // namespace lockstep
