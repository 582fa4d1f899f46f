#pragma once

#include "app/options/options.hpp"
#include "app/recipe/recipe_writer.hpp"
#include "model/sampling.hpp"

namespace lockstep {

/// The part of a recipe that says how prompts are continued.
struct GenerationRecipe {
  bool only_generates = false;  ///< There are prompts, and no rows to take a loss on.
  bool generates = false;
  std::vector<std::string> typed_prompts;
  Sampling sampling;
  Index most_new_tokens = 128;
  Index generation_batch = 8;

  void read_generation(const Options& options, Command command);
  void write_generation(RecipeWriter& writer) const;
};

std::span<const OptionSpec> generation_options();

}  // namespace lockstep
