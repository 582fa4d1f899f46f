#pragma once

#include <optional>

#include "app/recipe.hpp"
#include "io/dataset.hpp"
#include "io/json.hpp"
#include "io/safetensors.hpp"
#include "model/model.hpp"

namespace lockstep {

/// A recipe's model, from its `config.json` alone.
struct ModelFolder {
  Path path;
  Json config;
  Model model;

  /// Also resolves the recipe's length of rows.
  static ModelFolder read(Recipe& recipe);
};

struct RecipeData {
  Dataset train;
  std::optional<Dataset> eval;

  static RecipeData read(const Recipe& recipe, const ModelFolder& source);
};

/// What a recipe's files hold, checked. Of the weights, only headers are read here.
struct Inputs {
  Recipe recipe;  ///< With nothing left to resolve.
  Path model_folder;
  Json config;
  Model model;
  std::optional<SafetensorsReader> checkpoint;
  Dataset data;
  std::optional<Dataset> eval_data;

  static Inputs read(Recipe recipe);

  /// Elements of a tensor's initial value, from the checkpoint or the seed.
  void initial_weights(const TensorSpec& tensor, Index first, std::span<float> values) const;
  DType stored_dtype() const;
  /// The first few elements of every tensor, as bytes: enough to tell two checkpoints apart.
  std::string sample_of_weights() const;
};

}  // namespace lockstep
