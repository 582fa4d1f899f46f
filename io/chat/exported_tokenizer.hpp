#pragma once

#include <optional>

#include "io/chat/text_encoder.hpp"
#include "io/system/file.hpp"

namespace lockstep {

/// What a run did with a tokenizer.
struct TokenizerUse {
  bool has_template = false;      ///< The encoder's template is to be the model's.
  std::optional<Token> end = {};  ///< What ended answers or texts.
  bool has_token_types = false;
  bool is_beside_phi3 = false;  ///< The folder has the `config.json` of such a model.
};

/// Edits the copies of the encoder's files, so that transformers 4 and 5 and llama.cpp make of them
/// the tokens, prompts and end token that the run had. Files that need no change stay as they are.
void export_tokenizer(const TextEncoder& encoder, const TokenizerUse& use, SmallFiles& files);

}  // namespace lockstep
