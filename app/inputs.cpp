#include "app/inputs.hpp"

#include <fmt/core.h>

#include "app/adapter_config.hpp"
#include "app/stop.hpp"
#include "io/model_folder.hpp"

namespace lockstep {

Inputs Inputs::read(Recipe recipe) {
  ModelFolder source = ModelFolder::read(recipe);
  std::optional<SafetensorsReader> checkpoint;
  const auto check_weights = [&] {
    if (recipe.random_init) return;
    checkpoint.emplace(source.path).check(source.model.tensors, source.model.ignored_names);
  };
  // Reading data takes long, so only a classifier, whose head follows its labels, waits for that.
  if (recipe.task != Task::classify) check_weights();
  if (!recipe.adapter.empty()) {
    const std::vector<std::string> labels = adapter_labels(recipe.adapter);
    if (!labels.empty()) source.set_labels(recipe, labels);
  }
  RecipeData data =
      recipe.only_generates ? RecipeData{Dataset({}), {}} : RecipeData::read(recipe, source);
  source.set_labels(recipe, data.label_names);
  if (recipe.task == Task::classify) check_weights();
  recipe.choose_decayed(source.model.tensors);
  std::optional<AdapterWeights> adapter;
  if (!recipe.adapter.empty()) adapter.emplace(recipe.adapter).check(source.model);
  if (!recipe.only_generates) recipe.resolve_length(data.train.rows());
  std::optional<Questions> questions;
  if (recipe.generates) questions = Questions::read(recipe, source, data);
  return {std::move(recipe),       std::move(source.path), std::move(source.config),
          std::move(source.model), std::move(checkpoint),  std::move(adapter),
          std::move(data.train),   std::move(data.eval),   std::move(questions)};
}

void Inputs::initial_weights(const TensorSpec& tensor, Index first, std::span<float> values) const {
  throw_if_stopping();
  if (adapter && adapter->holds(tensor)) return adapter->read(tensor, first, values);
  if (checkpoint && checkpoint->holds(tensor)) return checkpoint->read(tensor, first, values);
  draw_initial_values(tensor, recipe.seed, first, std::ssize(values), values.data());
}

std::string Inputs::sample_of_weights() const {
  std::string sample;
  for (const TensorSpec& tensor : model.tensors) {
    std::vector<float> values(std::min<Index>(tensor.elements(), 64));
    initial_weights(tensor, 0, values);
    sample.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
  }
  return sample;
}

DType Inputs::trained_dtype() const {
  return recipe.lora.rank > 0 ? DType::fp32 : recipe.precision;
}

}  // namespace lockstep
