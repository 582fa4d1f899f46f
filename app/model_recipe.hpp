#pragma once

#include <string>

#include "app/options.hpp"
#include "app/recipe_writer.hpp"
#include "model/core/batch.hpp"

namespace lockstep {

/// The part of a recipe that says which function is trained.
struct ModelRecipe {
  std::string model;
  bool random_init = false;
  Task task = Task::language_model;
  bool drops = true;

  void read_model(const Options& options, Command command);
  void write_model(RecipeWriter& writer) const;
};

std::span<const OptionSpec> model_options();

}  // namespace lockstep
