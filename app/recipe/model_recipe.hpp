#pragma once

#include <string>

#include "app/options/options.hpp"
#include "app/recipe/recipe_writer.hpp"
#include "model/core/batch.hpp"

namespace lockstep {

/// The part of a recipe that says which function is trained.
struct ModelRecipe {
  std::string model;
  std::string revision;  ///< On the hub, as an adapter names it; empty is the main branch.
  bool random_init = false;
  Task task = Task::language_model;
  bool drops = true;
  bool skips_padding = true;  ///< When a decoder looks for the last token to classify by.
  bool has_padding = false;   ///< Whether that is a choice; resolved from the model.

  void read_model(const Options& options, Command command);
  void write_model(RecipeWriter& writer) const;
};

std::span<const OptionSpec> model_options();

}  // namespace lockstep
