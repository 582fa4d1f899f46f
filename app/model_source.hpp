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
  bool has_trained_head;

  /// Also resolves the recipe's length of rows.
  static ModelFolder read(Recipe& recipe);
  /// A classifier's head, and the config that is exported with it, follow the labels of the data.
  void set_labels(const Recipe& recipe, const std::vector<std::string>& names);
};

}  // namespace lockstep
