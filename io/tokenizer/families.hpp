#pragma once

#include "io/text/json.hpp"
#include "io/tokenizer/piece.hpp"

namespace lockstep::tokenizing {

// What transformers keeps in the code of its tokenizer classes, and not in a model's files.
// `settings` is the contents of `tokenizer_config.json`, and `config` of `config.json`.

enum class Family {
  other,
  gpt2,
  gpt_neox,
  qwen2,
  qwen3_5,
  roberta,
  bert,
  llama,
  gemma,
  phi3_small,
  tekken
};

Family family_of(const Json& settings, const Json& config);

/// The spellings of the family's special tokens, by role.
Json usual_special_tokens(Family family);

// Each of these gives the parts of a `tokenizer.json` that surround its model.
Json byte_level_stages(Family family, const Json& settings);
Json bert_stages(const Json& settings);
Json metaspace_stages(Family family, const Json& settings);
Json tiktoken_stages(Family family);
/// Cuts a text into the `words` that this pattern matches, and spells them by bytes.
Json words_then_bytes(const std::string& words, bool adds_prefix_space);

/// The added tokens of Phi-3-small, numbered from `first`.
Json phi3_small_tokens(Index first);
/// Those of the first Qwen.
Json qwen_tokens(Index first);

/// Applies what transformers 5 takes from `settings` even where there is a `tokenizer.json`.
void override_description(Json& description, Family family, const Json& settings,
                          const Json& config);

/// Its class in every version of transformers that knows the family; null if there is none.
const char* class_of(Family family);

/// Whether only transformers 5 has the tokenizer's class, or rebuilds this `tokenizer.json` with
/// other steps than it describes.
bool depends_on_version(const Json& description, Family family, const Json& settings);

/// The post-processor for a folder without a `tokenizer.json`. `ids` has the special tokens by
/// role.
Json usual_post_processor(Family family, const Json& settings, const Json& ids);

}  // namespace lockstep::tokenizing
