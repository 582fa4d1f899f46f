#pragma once

#include "app/inputs/new_rows.hpp"
#include "app/recipe/recipe.hpp"
#include "io/examples/prepared_format.hpp"
#include "io/text/json.hpp"
#include "io/weights/safetensors.hpp"
#include "model/model.hpp"

namespace lockstep {

/// A recipe's model, from its `config.json` and the tokens that are added to it.
struct ModelFolder {
  Path path;
  Json config;
  Model model;
  bool has_trained_head;
  NewRows new_rows = {};
  bool has_own_pooler = false;  ///< See `ModelChoices`. It takes effect with `set_labels`.
  Slicing slicing = {};
  Index labels = 2;
  std::vector<Token> masked_tokens = {};  ///< See `ModelChoices`.

  /// Also resolves the recipe's length of rows, and lets LoRA train the rows of added tokens.
  static ModelFolder read(Recipe& recipe, const Slicing& slicing = {});
  /// The model as this folder and the recipe now describe it.
  Model build(const Recipe& recipe) const;
  void rebuild(const Recipe& recipe) { model = build(recipe); }
  /// Once the data has settled the objective and the tokens that LoRA trains.
  void follow_data(const Recipe& recipe);
  /// A classifier's head, and the config that is exported with it, follow the labels of the data.
  void set_labels(const Recipe& recipe, std::vector<std::string> names);
  /// Comes last. Marks what is quantised, and groups the tensors by how they are stored.
  void settle_storage(const Recipe& recipe, const SafetensorsReader* weights);
};

/// In the order of its head's rows; none unless the config is a classifier's.
std::vector<std::string> classifier_labels(const Json& config);

/// Of the first token file that `prepare` made from text.
std::optional<PreparedHeader> first_prepared_header(const std::vector<Path>& data);

}  // namespace lockstep
