#include "app/inputs.hpp"

#include <fmt/core.h>

#include "app/stop.hpp"
#include "io/model_folder.hpp"

namespace lockstep {
namespace {

Dataset read_dataset(RecordReader& reader, const char* option, const std::vector<Path>& files,
                     const Recipe& recipe) {
  Dataset dataset = reader.read(files, recipe.seq_len, throw_if_stopping);
  if (dataset.rows() == 0) {
    throw InputError(fmt::format("{}: {} has no rows", option, files.front().string()));
  }
  if (dataset.counts().targets == 0) {
    throw InputError(fmt::format("{}: none of the {} rows has a target within --seq-len {}", option,
                                 dataset.rows(), recipe.seq_len));
  }
  const Index tokens = dataset.largest_batch(recipe.micro_batch).tokens;
  if (tokens > std::numeric_limits<std::int32_t>::max()) {
    throw InputError(
        fmt::format("--micro-batch: expected under 2^31 tokens in a pass, found {}", tokens));
  }
  return dataset;
}

Index steps_for_epochs(const Recipe& recipe, Index rows) {
  const double exact = recipe.epochs * static_cast<double>(ceil_div(rows, recipe.global_batch));
  // 1.1 epochs of 50 steps are 55, though the product of the doubles is a little more.
  return static_cast<Index>(std::ceil(exact * (1 - 1e-14)));
}

}  // namespace

ModelFolder ModelFolder::read(Recipe& recipe) {
  Path folder = find_model(recipe.model);
  Json config = read_json_object(folder / "config.json");
  Model model = reading_json(folder / "config.json", [&] { return build_model(config); });
  if (recipe.seq_len == 0) recipe.seq_len = std::clamp<Index>(model.max_positions, 2, 2048);
  return {std::move(folder), std::move(config), std::move(model)};
}

RecipeData RecipeData::read(const Recipe& recipe, const ModelFolder& source) {
  RecordReader reader(source.path, source.model.vocabulary, recipe.format);
  RecipeData data{read_dataset(reader, "--data", recipe.data, recipe), {}};
  if (!recipe.eval_data.empty()) {
    data.eval = read_dataset(reader, "--eval-data", recipe.eval_data, recipe);
  }
  return data;
}

Inputs Inputs::read(Recipe recipe) {
  ModelFolder source = ModelFolder::read(recipe);
  std::optional<SafetensorsReader> checkpoint;
  if (!recipe.random_init) {
    checkpoint.emplace(source.path).check(source.model.tensors, source.model.ignored_suffixes);
  }
  RecipeData data = RecipeData::read(recipe, source);
  if (recipe.steps == 0) recipe.steps = steps_for_epochs(recipe, data.train.rows());
  return {std::move(recipe),       std::move(source.path), std::move(source.config),
          std::move(source.model), std::move(checkpoint),  std::move(data.train),
          std::move(data.eval)};
}

void Inputs::initial_weights(const TensorSpec& tensor, Index first, std::span<float> values) const {
  throw_if_stopping();
  if (checkpoint) return checkpoint->read(tensor, first, values);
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

DType Inputs::stored_dtype() const {
  return checkpoint ? checkpoint->common_dtype(model.tensors) : declared_dtype(config);
}

}  // namespace lockstep
