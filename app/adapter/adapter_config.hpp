#pragma once

#include <memory>

#include "io/system/file.hpp"
#include "model/lora.hpp"
#include "model/model.hpp"

namespace lockstep {

class OpenCheckpoint;

inline constexpr const char* adapter_config_name = "adapter_config.json";
/// Beside an adapter that Lockstep wrote: the model's config, with a classifier's labels.
inline constexpr const char* base_config_name = "base_config.json";
inline constexpr Index most_lora_rank = Index{1} << 16;

/// PEFT's `adapter_config.json`.
struct AdapterConfig {
  LoraSettings lora;
  std::string base_model;  ///< Empty if it names none.
  std::string revision;    ///< Of the base model on the hub; empty is its main branch.
  Task task = Task::language_model;

  /// Refuses, by name, every setting that would make the adapter another function than plain LoRA.
  /// The targets are those that the adapter has weights for, in its folder or its `checkpoint`.
  static AdapterConfig read(const Path& folder,
                            const std::shared_ptr<const OpenCheckpoint>& checkpoint = {});
  /// `model` is the one that was built with these settings.
  std::string to_text(const Model& model) const;
};

/// The labels of a classifier's adapter, in order. PEFT records none, so only Lockstep's have any.
std::vector<std::string> adapter_labels(
    const Path& folder, const std::shared_ptr<const OpenCheckpoint>& checkpoint = {});

}  // namespace lockstep
