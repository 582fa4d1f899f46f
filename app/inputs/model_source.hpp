#pragma once

#include "app/recipe/recipe.hpp"
#include "io/data/prepared_format.hpp"
#include "io/text/json.hpp"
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
  /// Once the data has settled the tokens that LoRA trains.
  void add_token_rows(const Recipe& recipe);
  /// A classifier's head, and the config that is exported with it, follow the labels of the data.
  void set_labels(const Recipe& recipe, const std::vector<std::string>& names);
};

/// In the order of its head's rows; none unless the config is a classifier's.
std::vector<std::string> classifier_labels(const Json& config);

/// Of the first token file that `prepare` made from text.
std::optional<PreparedHeader> first_prepared_header(const std::vector<Path>& data);

}  // namespace lockstep
