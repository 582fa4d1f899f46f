#pragma once

#include <optional>

#include "app/inputs/chat_tokens.hpp"
#include "app/inputs/model_source.hpp"
#include "io/data/data_reader.hpp"

namespace lockstep {

/// The rows that a recipe trains and evaluates on.
struct RecipeData {
  Dataset train;
  std::optional<Dataset> eval;
  std::vector<std::string> label_names = {};  ///< To classify: by the number of a class.
  ChatTokens chat = {};

  /// Refuses data that has nothing to learn from.
  static RecipeData read(const Recipe& recipe, const ModelFolder& source);
  /// Without that check, and of little more text than `enough` examples.
  static RecipeData glance(const Recipe& recipe, const ModelFolder& source, Index enough);
};

DataReader data_reader(const Recipe& recipe, const Path& model_folder, const Model& model);

/// The examples of `--data` as prompts to continue. Records may lack a response.
std::vector<Prompt> read_prompts(const Recipe& recipe, const Path& model_folder,
                                 const Model& model);
/// The same for each record of `eval`, which is the recipe's `RecipeData::eval`.
std::vector<Prompt> read_eval_prompts(const Recipe& recipe, const Path& model_folder,
                                      const Model& model, const Dataset& eval);

/// Prints how files were understood, and their counts.
void describe_counts(const char* name, Index examples, const DatasetCounts& counts,
                     const std::vector<std::string>& notes, const Recipe& recipe);
void describe_chat_tokens(const ChatTokens& chat, const Recipe& recipe);
/// Also warns of rows that will not do what users expect.
void describe_data(const char* name, const Dataset& data, const Recipe& recipe, const Model& model);

}  // namespace lockstep
