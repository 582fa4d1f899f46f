#pragma once

#include <optional>

#include "app/model_source.hpp"
#include "io/dataset.hpp"

namespace lockstep {

/// The rows that a recipe trains and evaluates on.
struct RecipeData {
  Dataset train;
  std::optional<Dataset> eval;

  static RecipeData read(const Recipe& recipe, const ModelFolder& source);
};

/// Prints its counts, and warns of rows that will not do what users expect.
void describe_data(const char* name, const Dataset& data, const Recipe& recipe, const Model& model);

}  // namespace lockstep
