#pragma once

#include "app/recipe/model_recipe.hpp"
#include "model/lora.hpp"

namespace lockstep {

/// The part of a recipe that says which adapters are trained in place of the model's weights.
struct LoraRecipe {
  LoraSettings lora;
  std::string adapter;  ///< The folder of the adapter to start from; empty for new ones.
  /// If it has the adapter's weights. That folder is then a temporary one.
  std::shared_ptr<const OpenCheckpoint> adapter_checkpoint;
  bool adapter_has_more = false;  ///< Than weights: a tokenizer, a template or a revision.
  bool adapter_brings_all = false;
  bool chooses_tokens = false;  ///< Until `resolve_tokens` has settled `lora.tokens`.
  bool has_new_tokens = false;

  void declare_lora(OptionList& list);
  /// An adapter also settles the task if none is given, and its base model if it is the `model`.
  void settle_lora(const Options& options, Command command, ModelRecipe& model);
  /// Takes the tokens of the data that the model has not met.
  void resolve_tokens(const std::vector<Token>& unfamiliar);
  /// Adds these to the tokens whose rows train with the adapter.
  void train_rows_of(const std::vector<Token>& tokens);
};

}  // namespace lockstep
