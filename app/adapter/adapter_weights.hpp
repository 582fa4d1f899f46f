#pragma once

#include <memory>
#include <optional>

#include "io/weights/safetensors.hpp"
#include "model/model.hpp"

namespace lockstep {

class OpenCheckpoint;

/// What PEFT's file calls a tensor of the model.
std::string adapter_name(const std::string& tensor);
/// LoRA's factors and token rows have such names from the start; whole tensors get them here.
TensorSpec as_in_adapter(const TensorSpec& tensor);
bool has_adapter_name(const TensorSpec& tensor);
/// Whether it holds the trained rows of some tokens.
bool is_token_rows(const TensorSpec& tensor);
/// When transformers 5 loads an adapter, it finds nothing but the factors under PEFT's names, and
/// goes on without the rest. That is therefore stored under these names too, which PEFT tolerates.
std::optional<std::string> name_in_transformers(const std::string& stored);
bool is_copy_for_transformers(const std::string& stored);
/// Without the copies under the names of a text model alone.
SafetensorsReader open_adapter(const Path& folder);

std::string module_of(const std::string& tensor);
/// These take a module's whole name, or its ending.
bool is_embedding_module(const std::string& module);
bool is_token_head_module(const std::string& module);
bool is_pooler_module(const std::string& module);

/// The weights in a PEFT adapter's folder. Opening reads the header only.
class AdapterWeights {
 public:
  /// With a `checkpoint`, the weights are that one's.
  explicit AdapterWeights(const Path& folder,
                          std::shared_ptr<const OpenCheckpoint> checkpoint = {});

  /// The whole names of the modules that it adapts.
  std::vector<std::string> modules() const;
  /// The rows of the classifier's head, the embedding and the head for tokens; 0 unless it holds
  /// that whole.
  Index classifier_rows() const;
  Index embedding_rows() const { return rows_of(is_embedding_module); }
  Index token_head_rows() const { return rows_of(is_token_head_module); }
  bool has_whole_pooler() const { return rows_of(is_pooler_module) > 0; }
  bool has_tokens_of(bool (*is_wanted)(const std::string& module)) const;

  /// Refuses an adapter whose tensors are not the model's trained ones. It may lack a new head.
  /// The tables that it holds whole have `stored_tokens` rows.
  void check(const Model& model, const LoraSettings& lora, Index stored_tokens) const;
  bool holds(const TensorSpec& tensor) const {
    return (!tensor.frozen || tensor.was_trained) && stores(as_in_adapter(tensor));
  }
  void read(const TensorSpec& tensor, Index first, std::span<float> values) const {
    read_stored(as_in_adapter(tensor), first, values);
  }
  /// Puts the rows that it holds for these `tokens` into a part of their table.
  void replace_rows(const TensorSpec& table, const std::vector<Token>& tokens, Index first,
                    std::span<float> values) const;

 private:
  Index rows_of(bool (*is_wanted)(const std::string& module)) const;
  bool stores(const TensorSpec& stored) const;
  void read_stored(const TensorSpec& stored, Index first, std::span<float> values) const;

  Path folder_;
  /// One of these two has the weights.
  std::shared_ptr<const OpenCheckpoint> checkpoint_;
  std::optional<SafetensorsReader> reader_;
  std::map<std::string, std::vector<Index>> shapes_;
};

}  // namespace lockstep
