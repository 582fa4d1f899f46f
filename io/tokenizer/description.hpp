#pragma once

#include "io/text/json.hpp"
#include "io/tokenizer/tokenizer.hpp"

// A tokenizer in the form of `tokenizer.json`, with every field that Hugging Face's library needs.
namespace lockstep::tokenizing {

/// Its `added_tokens`.
Json describe_added_tokens(const Tokenizer& tokenizer);

/// The whole file for a list of ranks, given the `stages` around it.
Json describe_ranked(const Tokenizer& tokenizer, Json stages);

}  // namespace lockstep::tokenizing
