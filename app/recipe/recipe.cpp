#include "app/recipe/recipe.hpp"

#include <cmath>

#include "app/recipe/recorded_recipe.hpp"

namespace lockstep {
namespace {

/// Whether its rows are looked up, by token, position or token type.
bool is_embedding_table(const TensorSpec& tensor) {
  const auto is_in_name = [&](const char* part) {
    return tensor.name.find(part) != std::string::npos;
  };
  return is_in_name("embed") || is_in_name(".wte.") || is_in_name(".wpe.");
}

}  // namespace

void Recipe::declare(OptionList& list) {
  list.start(Section::model);
  declare_model(list);
  list.start(Section::lora);
  declare_lora(list);
  list.start(Section::data);
  declare_data(list);
  declare_training(list);
  declare_generation(list);
  declare_post_training(list);
  declare_rewards(list);
}

Recipe Recipe::read(const Options& options, Command command) {
  auto recipe = options.read<Recipe>();
  // An adapter may settle another task, but the rules for data are about what the user typed.
  const Task typed_task = recipe.task;
  recipe.settle_model(options, command);
  recipe.settle_lora(options, command, recipe);
  settle_post_training(options, command, recipe);
  settle_rewards(options, command, recipe);
  recipe.settle_data(options, command, typed_task, recipe.samples());
  recipe.settle_generation(options, command, recipe.task);
  recipe.settle_training(options);
  return recipe;
}

void Recipe::forget_task() {
  task = Task::language_model;
  static_cast<PostTrainingRecipe&>(*this) = {};
}

void Recipe::resolve_length(Index rows) {
  if (steps == 0) {
    const double exact = epochs * static_cast<double>(ceil_div(rows, global_batch));
    // 1.1 epochs of 50 steps are 55, though the product of the doubles is a little more.
    steps = static_cast<Index>(std::ceil(exact * (1 - 1e-14)));
  }
  resolve_schedule();
}

void Recipe::choose_decayed(std::vector<TensorSpec>& tensors) const {
  for (TensorSpec& tensor : tensors) {
    if (tensor.is_constant) continue;
    const bool is_bias =
        tensor.name.ends_with(".bias") || tensor.name.find("_bias") != std::string::npos;
    if (decayed == Decayed::linear && is_embedding_table(tensor)) tensor.decays = false;
    if (decayed == Decayed::weights && !is_bias) tensor.decays = true;
    if (decayed == Decayed::all) tensor.decays = true;
  }
}

std::string Recipe::to_yaml() const {
  Recipe copy = *this;
  OptionList list;
  copy.declare(list);
  return recorded_yaml(list);
}

Json Recipe::to_json() const { return recorded_json(to_yaml()); }

}  // namespace lockstep
