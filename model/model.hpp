#pragma once

#include <memory>
#include <string>
#include <vector>

#include "model/core/file_form.hpp"
#include "model/core/tensor_spec.hpp"
#include "model/lora.hpp"
#include "model/objectives/objective.hpp"
#include "model/operation_count.hpp"
#include "model/parts/linear.hpp"
#include "model/parts/rotary.hpp"
#include "model/parts/routing.hpp"
#include "model/parts/token_rows.hpp"
#include "model/shared_prefixes.hpp"
#include "model/units/unit.hpp"

namespace lockstep {

/// A weight that has an adapter.
struct AdaptedWeight {
  TensorId weight;
  Adapter adapter;
  bool stores_inputs_first;
};

/// The mathematics of a model and the description of its tensors. It holds no weights.
struct Model {
  Index hidden = 0;
  Index vocabulary = 0;
  Index max_positions = 0;
  std::vector<Rotary> rotaries = {};

  std::vector<TensorSpec> tensors = {};
  std::vector<std::vector<TensorId>> groups = {};
  std::vector<std::unique_ptr<Layer>> layers = {};
  std::unique_ptr<Head> head = {};
  std::unique_ptr<Objective> objective = {};
  /// Shell patterns for the entries of a checkpoint that this model does not use.
  std::vector<std::string> ignored_names = {};
  FileForm file_form = {};  ///< All that the files of its family may have.
  /// With learned positions, no row may be longer than `max_positions`.
  bool has_position_limit = false;
  std::int32_t first_position_row = 0;  ///< In their table.
  /// This token has the row before that one, and the other tokens do not count it.
  Token positionless_token = -1;
  std::vector<Token> forbidden_targets = {};  ///< Sorted. The model gives them no probability.
  std::vector<AdaptedWeight> adapted_weights = {};
  /// These three are PEFT's `target_modules`, `target_parameters` and `fan_in_fan_out`.
  std::vector<std::string> adapted_modules = {}, adapted_parameters = {};
  bool stores_inputs_first = false;
  /// The embedding, and the head's weights if it predicts tokens. Tied, they are one tensor.
  TensorId embedding_table = -1, head_table = -1;
  std::optional<TokenRows> embedding_rows = {}, head_rows = {};
  std::string class_name = {};  ///< In transformers.
  bool has_known_class = true;  ///< Some families have no classifier there.
  bool has_type_table = false;
  bool has_token_types = false;  ///< Or else all tokens have the first type.
  bool has_dropout = false;
  bool shares_prefixes = false;
  bool classifies_by_last_token = false;
  Token unscored_token = -1;  ///< Such a classifier looks past these at the end of a row.
  std::vector<std::string> unit_names = {};  ///< For messages.
  OperationCount operations = {};

  Index shared_columns = 0;  ///< Of `Pass::shared`.
  std::optional<RoutingShape> routing = {};
  std::vector<Index> routed_blocks = {};  ///< The numbers of those with experts.
  double balance_weight = 0;              ///< Of the balance loss.

  /// Units are numbered in forward order: the layers, then the head.
  int unit_count() const { return static_cast<int>(layers.size()) + 1; }
  const Unit& unit(int number) const;
  Index parameter_count() const;
  /// Whether a sequence that grows to this length changes to other angles for all of its tokens.
  bool restarts_at(Index row_length) const;
  /// For `Compute::has_lone_rows`. A prompt goes alone, but the owner of an expert cannot tell its
  /// rows from those of a decoding pass.
  bool generates_lone_rows(const DeviceBatch& batch) const {
    return batch.continues_cache || routing.has_value();
  }
  /// Whether it is the embedding or the head's weights, which have a row for each token.
  bool is_token_table(const TensorSpec& tensor) const;

  /// Divides each group, so that every part holds only tensors that are alike.
  void split_groups(const std::function<bool(const TensorSpec&, const TensorSpec&)>& are_alike);
  /// Freezes every tensor. With `borrows`, the groups that were frozen before leave the model, and
  /// its units must get those weights from elsewhere.
  void freeze(bool borrows);

  /// Every token is computed while generating, and where dropout could tell the rows apart.
  SharedPrefixes shared_prefixes(const MicroBatch& batch) const;
  /// Of training on it.
  double operations_of(const MicroBatch& batch) const;
};

/// How a block's experts are cut into units, which changes no result.
struct Slicing {
  Index owners = 1;  ///< The ranks that share the experts of a slice.
  /// For each of them, unless one expert has more. Their integer sums take 1 GiB.
  Index most_weights = Index{1} << 27;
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
  std::optional<double> balance_weight = {};  ///< Or else the config says.
  Slicing slicing = {};
  PostTraining post = {};  ///< Unless its task is the model's, the model has the plain objective.
  std::vector<Token> masked_tokens = {};  ///< They get no probability, beside the model's own such.
  bool shares_prefixes = false;           ///< If the architecture allows it.
};

/// The part of a config that describes the language model: all of it, unless there are towers.
nlohmann::json& text_part_of(nlohmann::json& config);
const nlohmann::json& text_part_of(const nlohmann::json& config);

/// That of a config's family, or a plain one if Lockstep cannot read the config.
FileForm file_form_of(const nlohmann::json& config);

/// The model that a Hugging Face `config.json` describes.
Model build_model(const nlohmann::json& config, const ModelChoices& choices = {});

}  // namespace lockstep
