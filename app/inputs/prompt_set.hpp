#pragma once

#include <optional>

#include "app/inputs/recipe_data.hpp"
#include "io/chat/text_encoder.hpp"
#include "parallel/engine/generator.hpp"

namespace lockstep {

/// The prompts that a job answers, and all that it needs to answer them.
struct PromptSet {
  std::vector<Prompt> prompts;
  GenerationSettings settings;
  std::optional<TextEncoder> encoder;  ///< On the first rank, if the model has a tokenizer.

  /// Those of the evaluation data, or if the job does not train, of its data.
  static PromptSet read(Recipe recipe, const ModelFolder& source, const RecipeData& data);

  /// On the first rank. Asks for the answer to these turns, after the recipe's system turn.
  Prompt ask(Chat chat, const Recipe& recipe, Index vocabulary) const;

  /// The same on two ranks only if they have the same prompts and end tokens.
  std::string fingerprint() const;
};

/// Those that an export of this model would name, and the end of a template that is not its own.
std::vector<Token> end_tokens_of(const Recipe& recipe, const ModelFolder& source,
                                 const ChatTokens& chat, const std::optional<TextEncoder>& encoder);

}  // namespace lockstep
