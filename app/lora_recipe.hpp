#pragma once

#include "app/model_recipe.hpp"
#include "model/lora.hpp"

namespace lockstep {

/// The part of a recipe that says which adapters are trained in place of the model's weights.
struct LoraRecipe {
  LoraSettings lora;
  std::string adapter;  ///< The folder of the adapter to start from; empty for new ones.

  /// An adapter also settles the task if none is given, and its base model if it is the `model`.
  void read_lora(const Options& options, Command command, ModelRecipe& model);
  void write_lora(RecipeWriter& writer) const;
};

}  // namespace lockstep
