#pragma once

#include <string>

#include "app/recipe/data_recipe.hpp"
#include "app/recipe/generation_recipe.hpp"
#include "app/recipe/lora_recipe.hpp"
#include "app/recipe/model_recipe.hpp"
#include "app/recipe/post_training_recipe.hpp"
#include "app/recipe/reward_recipe.hpp"
#include "app/recipe/training_recipe.hpp"
#include "io/text/json.hpp"
#include "model/core/tensor_spec.hpp"

namespace lockstep {

/// What to compute. With one build on one kind of processor, it decides every bit of a run.
struct Recipe : ModelRecipe,
                LoraRecipe,
                DataRecipe,
                TrainingRecipe,
                GenerationRecipe,
                PostTrainingRecipe,
                RewardRecipe {
  void declare(OptionList& list);
  static const OptionList& declared() { return options_declared_by<Recipe>(); }
  /// Parses each option, and then applies the rules that relate them.
  static Recipe read(const Options& options, Command command);
  /// Leaves the language model of a task after fine-tuning.
  void forget_task();
  /// Settles what depends on the number of rows in the data.
  void resolve_length(Index rows);
  /// Marks the tensors that weight decay applies to.
  void choose_decayed(std::vector<TensorSpec>& tensors) const;

  /// Usable as `--config`, from any working directory.
  std::string to_yaml() const;
  /// The same names and values.
  Json to_json() const;
};

}  // namespace lockstep
