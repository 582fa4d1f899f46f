#pragma once

#include <memory>

#include "app/inputs/model_source.hpp"
#include "parallel/engine/workload.hpp"

namespace lockstep {

struct Inputs;

/// A reference, teacher or reward model.
struct FrozenInput {
  FrozenWork work;
  std::shared_ptr<const Model> model;  ///< That of `work`.
  /// Where its weights come from. Null stands for the policy's starting weights.
  std::shared_ptr<const Inputs> source = {};
  /// It reads the policy's answers as text, with a tokenizer and a template of its own.
  bool reads_text = false;

  /// The option that names it, without its dashes.
  const char* option() const;
  std::string describe() const;
};

/// Those that the recipe names. Two models that predict one text get no probability for tokens
/// that only one of them has, so this changes the `policy`. Unless it `needs_weights`, a folder may
/// hold nothing but its config.
std::vector<FrozenInput> read_named_models(const Recipe& recipe, ModelFolder& policy,
                                           bool needs_weights);

/// Once the policy's storage is settled. Adds its starting weights as the reference, if the recipe
/// needs one and names none. What the policy keeps frozen, the two share.
void add_starting_reference(const Recipe& recipe, const ModelFolder& policy,
                            std::vector<FrozenInput>& frozen);

}  // namespace lockstep
