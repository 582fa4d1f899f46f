#pragma once

#include <optional>

#include "app/adapter/adapter_weights.hpp"
#include "app/inputs/chat_tokens.hpp"
#include "app/inputs/frozen_inputs.hpp"
#include "app/inputs/model_source.hpp"
#include "app/inputs/prompt_set.hpp"
#include "app/inputs/quantization.hpp"
#include "app/inputs/step_sampling.hpp"
#include "io/text/json.hpp"
#include "io/weights/safetensors.hpp"
#include "model/model.hpp"

namespace lockstep {

/// What a recipe's files hold, checked. Of the weights, only headers are read here.
struct Inputs {
  Recipe recipe;  ///< With nothing left to resolve.
  Path model_folder;
  Json config;
  Model model;
  std::optional<SafetensorsReader> checkpoint;
  std::optional<AdapterWeights> adapter;
  Dataset data;
  std::optional<Dataset> eval_data;
  std::optional<PromptSet> prompt_set = {};  ///< If the job generates.
  ChatTokens chat = {};
  /// By label, the row that a trained classifier has for it; empty if that is the label's number.
  std::vector<Index> classifier_rows = {};
  NewRows new_rows = {};
  std::vector<std::string> notes = {};  ///< How the model differs from its files.

  std::vector<FrozenInput> frozen = {};
  std::optional<StepSampling> sampling = {};  ///< If its steps sample.
  /// It has the weights in place of `checkpoint`, if the recipe's model is a run's checkpoint.
  std::shared_ptr<const OpenCheckpoint> saved_step = {};
  mutable Quantizer quantizer = {};

  static Inputs read(Recipe recipe, const Slicing& slicing = {});
  /// The model and its weights alone. A classifier gets these `labels`.
  static Inputs without_data(Recipe recipe, const std::vector<std::string>& labels,
                             const Slicing& slicing = {});

  /// The checkpoint or folder of the adapter, or else of the model.
  std::string origin() const;
  /// Whether any of its files has the tensor, which would otherwise start from the seed.
  bool holds(const TensorSpec& tensor) const;
  /// Null if the recipe has none.
  const FrozenInput* frozen_model(ModelRole role) const;

  /// Elements of a tensor's initial value, from the adapter, the checkpoint or the seed. Those of a
  /// quantised one are as it decodes.
  void initial_weights(const TensorSpec& tensor, Index first, std::span<float> values) const;
  void quantized_weights(const TensorSpec& tensor, Index first, std::span<Nf4Block> blocks) const;
  /// The narrowest type that keeps what is learned: the one that the run computes in, and fp32 for
  /// adapters, as PEFT keeps them.
  DType trained_dtype() const;
  /// Bounds the micro-batches of `data`, and then those of `eval_data` if there is any. Empty if
  /// the job only generates.
  std::vector<BatchSize> largest_batches() const;
  /// The first few elements of every tensor, as bytes: enough to tell two checkpoints apart.
  std::string sample_of_weights() const;
};

}  // namespace lockstep
