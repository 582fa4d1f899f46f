#pragma once

#include "app/model_recipe.hpp"
#include "model/lora.hpp"

namespace lockstep {

/// The part of a recipe that says which adapters are trained in place of the model's weights.
struct LoraRecipe {
  LoraSettings lora;

  void read_lora(const Options& options);
  void write_lora(RecipeWriter& writer) const;
};

}  // namespace lockstep
