#pragma once

#include <set>
#include <string>
#include <vector>

#include "model/model.hpp"

namespace lockstep {

/// Decides which modules get adapters, and how PEFT is to be told. `module` is a whole name.
class LoraTargets {
 public:
  explicit LoraTargets(const LoraSettings& lora) : lora_(lora) {}

  bool take_layer(const std::string& module);
  bool take_router(const std::string& module);

  struct OfExperts {
    bool up = false, down = false;
  };
  OfExperts take_experts(const std::string& module);

  /// Refuses a target that has matched nothing, and fills in the model's lists of what is adapted.
  void finish(Model& model) const;

 private:
  bool takes_all() const;
  /// Whether a target is the module's name or an ending of it.
  bool is_named(const std::string& module);
  bool is_listed_parameter(const std::string& parameter) const;
  void add_parameter(const std::string& parameter);

  const LoraSettings& lora_;
  std::set<std::string> matched_;
  std::set<std::string> layer_endings_, other_endings_;
  std::vector<std::string> layers_, parameters_;
};

}  // namespace lockstep
