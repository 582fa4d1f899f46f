#pragma once

#include "app/recipe.hpp"
#include "io/json.hpp"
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

}  // namespace lockstep
