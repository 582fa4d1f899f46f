#pragma once

#include <memory>
#include <string>
#include <vector>

#include "model/core/tensor_spec.hpp"
#include "model/lora.hpp"
#include "model/objectives/objective.hpp"
#include "model/operation_count.hpp"
#include "model/parts/rotary.hpp"
#include "model/parts/token_rows.hpp"
#include "model/units/unit.hpp"

namespace lockstep {

/// The mathematics of a model and the description of its tensors. It holds no weights.
struct Model {
  Index hidden = 0;
  Index vocabulary = 0;
  Index max_positions = 0;
  std::optional<Rotary> rotary = {};

  std::vector<TensorSpec> tensors = {};
  std::vector<std::vector<TensorId>> groups = {};
  std::vector<std::unique_ptr<Layer>> layers = {};
  std::unique_ptr<Head> head = {};
  std::unique_ptr<Objective> objective = {};
  /// Shell patterns for the entries of a checkpoint that this model does not use.
  std::vector<std::string> ignored_names = {};
  /// With learned positions, no row may be longer than `max_positions`.
  bool has_position_limit = false;
  std::vector<Token> forbidden_targets = {};  ///< Sorted. The model gives them no probability.
  /// These two are PEFT's `target_modules` and `fan_in_fan_out`.
  std::vector<std::string> adapted_modules = {};
  bool stores_inputs_first = false;
  /// The embedding, and the head's weights if it predicts tokens. Tied, they are one tensor.
  TensorId embedding_table = -1, head_table = -1;
  std::optional<TokenRows> embedding_rows = {}, head_rows = {};
  std::string class_name = {};  ///< In transformers.
  bool has_token_types = false;
  bool has_dropout = false;
  bool classifies_by_last_token = false;
  Token unscored_token = -1;  ///< Such a classifier looks past these at the end of a row.
  std::vector<std::string> unit_names = {};  ///< For messages.
  OperationCount operations = {};

  /// Units are numbered in forward order: the layers, then the head.
  int unit_count() const { return static_cast<int>(layers.size()) + 1; }
  const Unit& unit(int number) const;
  Index parameter_count() const;
  /// Whether it is the embedding or the head's weights, which have a row for each token.
  bool is_token_table(const TensorSpec& tensor) const;

  /// Copies a micro-batch into `memory`, which needs `staging_bytes`, and derives its positions.
  DeviceBatch stage(const Compute& compute, const MicroBatch& batch, Carver memory) const;
  Index staging_bytes(BatchSize size) const;
};

/// What a recipe decides of a model.
struct ModelChoices {
  Task task = Task::language_model;
  Index labels = 2;
  bool has_trained_head = false;  ///< Or else a classifier is new.
  bool drops = true;              ///< As the config says, or else only in adapters.
  LoraSettings lora = {};
  /// An encoder's pooler is not in the model's files, so LoRA trains it whole, as it does a head.
  bool has_own_pooler = false;
};

/// The model that a Hugging Face `config.json` describes.
Model build_model(const nlohmann::json& config, const ModelChoices& choices = {});

}  // namespace lockstep
