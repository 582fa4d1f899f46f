#pragma once

#include "app/inputs/prompt_set.hpp"

namespace lockstep {

/// How the steps of a recipe sample answers, and how those are cut into micro-batches.
struct StepSampling {
  GenerationSettings settings;
  Index longest_prompt = 0;
  Index answers = 0;  ///< The most rows that a step trains on.
  BatchLimit limit = 1;
  std::optional<TextEncoder> encoder = {};  ///< On the first rank, if the model has a tokenizer.

  /// With no `data`, prompts are as long as the recipe allows.
  static StepSampling of(const Recipe& recipe, const ModelFolder& source, const RecipeData* data);
  /// Bounds the micro-batches of sampled rows.
  BatchSize largest_batch() const;
};

}  // namespace lockstep
