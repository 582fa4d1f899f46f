#pragma once

#include <optional>
#include <string>
#include <vector>

#include "app/options/options.hpp"
#include "io/system/file.hpp"
#include "model/core/batch.hpp"

namespace lockstep {

/// The part of a recipe that says which function is trained.
struct ModelRecipe {
  std::string model;
  std::string revision;  ///< On the hub, as an adapter names it; empty is the main branch.
  bool random_init = false;
  std::vector<std::string> added_tokens;  ///< Spellings, in the order in which they get ids.
  std::optional<bool> quantizes;          ///< Until the model is read, it may be left open.
  bool has_quantized_source = false;      ///< The model's folder, or the base of its adapter.
  bool accepts_other_base = false;        ///< Than the one that an adapter was trained on.
  Task task = Task::language_model;
  std::vector<Token> masked_tokens;  ///< For a teacher: those that its student cannot predict.
  bool shares_prefixes = false;      ///< For a reference: as its policy does.
  bool drops = false;
  std::optional<double> router_loss;
  bool skips_padding = false;   ///< When a decoder looks for the last token to classify by.
  bool has_padding = false;     ///< Whether that is a choice; resolved from the model.
  OpenCheckpoints checkpoints;  ///< Those among the models and the adapter that the recipe names.

  void declare_model(OptionList& list);
  void settle_model(const Options& options, Command command);
  /// Null if `name` is no checkpoint. Refuses one that the command has not opened.
  std::shared_ptr<const OpenCheckpoint> checkpoint_named(const std::string& name) const;
  /// The folder that has the `model`'s config.
  Path find_folder() const;
};

/// A Hugging Face folder, or the name of a model in the local hub cache.
ValueType<std::string> model_folder_or_name();

}  // namespace lockstep
