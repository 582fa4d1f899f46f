#include "model/architecture/lora_targets.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "model/core/errors.hpp"

namespace lockstep {
namespace {

bool ends_with_name(const std::string& whole, const std::string& ending) {
  return whole == ending || whole.ends_with("." + ending) || in_text_model(whole) == ending;
}

std::string ending_of(const std::string& module) { return module.substr(module.rfind('.') + 1); }

}  // namespace

bool LoraTargets::takes_all() const {
  return lora_.rank > 0 && ((lora_.targets.empty() && !lora_.parameters) ||
                            std::ranges::count(lora_.targets, "all-linear") > 0);
}

bool LoraTargets::is_named(const std::string& module) {
  bool is_matched = false;
  for (const std::string& target : lora_.targets) {
    if (lora_.rank == 0 || !ends_with_name(module, target)) continue;
    matched_.insert(target);
    is_matched = true;
  }
  return is_matched;
}

bool LoraTargets::is_listed_parameter(const std::string& parameter) const {
  return lora_.parameters && std::ranges::any_of(*lora_.parameters, [&](const std::string& listed) {
           return ends_with_name(parameter, listed);
         });
}

void LoraTargets::add_parameter(const std::string& parameter) {
  if (lora_.dropout > 0) {
    throw InputError(fmt::format(
        "--lora-dropout: PEFT has no dropout for an adapter of {}; give 0, or --lora-targets "
        "without the experts, such as q_proj,k_proj,v_proj,o_proj",
        parameter));
  }
  parameters_.push_back(parameter);
}

bool LoraTargets::take_layer(const std::string& module) {
  layer_endings_.insert(ending_of(module));
  if (!is_named(module) && !takes_all()) return false;
  layers_.push_back(module);
  return true;
}

bool LoraTargets::take_router(const std::string& module) {
  other_endings_.insert(ending_of(module));
  const bool is_target = is_named(module);
  if (lora_.parameters ? !is_listed_parameter(module + ".weight") : !is_target) return false;
  add_parameter(module + ".weight");
  return true;
}

LoraTargets::OfExperts LoraTargets::take_experts(const std::string& module) {
  other_endings_.insert({"gate_up_proj", "down_proj"});
  // The layers also answer to their names in files that have tensors for each expert.
  const auto named = [&](const char* name, const char* other) {
    const bool by_other = is_named(module + "." + other);
    return is_named(module + "." + name) || by_other;
  };
  const std::string up = module + ".gate_up_proj";
  const std::string down = module + ".down_proj";
  const bool has_gate = named("gate_proj", "w1");
  const bool has_up = named("up_proj", "w3");
  OfExperts taken{is_named(up) || (has_gate && has_up) || takes_all(),
                  named("down_proj", "w2") || takes_all()};
  if (lora_.parameters) {
    taken = {is_listed_parameter(up), is_listed_parameter(down)};
  } else if (has_gate != has_up && !taken.up) {
    throw InputError(
        "--lora-targets: an expert's gate and up layers share one adapter, so name both or "
        "neither");
  }
  if (taken.up) add_parameter(up);
  if (taken.down) add_parameter(down);
  return taken;
}

void LoraTargets::finish(Model& model) const {
  for (const std::string& target : lora_.targets) {
    if (target == "all-linear" || matched_.contains(target)) continue;
    std::set<std::string> choices = layer_endings_;
    choices.insert(other_endings_.begin(), other_endings_.end());
    throw InputError(
        fmt::format("the LoRA target '{}' matches no layer that can take an adapter; the choices "
                    "are {} and all-linear",
                    target, fmt::join(choices, ", ")));
  }
  model.adapted_parameters = parameters_;
  // To PEFT, an ending would also mean the experts, or the layers of a tower.
  if (model.routing || !model.file_form.carried.empty()) {
    model.adapted_modules = layers_;
  } else {
    model.adapted_modules =
        takes_all() ? std::vector(layer_endings_.begin(), layer_endings_.end()) : lora_.targets;
  }
  if (!model.file_form.loads_text_alone) return;
  // From here on, both of its classes have the same names.
  for (auto* names : {&model.adapted_modules, &model.adapted_parameters}) {
    for (std::string& name : *names) name.erase(0, name.find("layers."));
  }
}

}  // namespace lockstep
