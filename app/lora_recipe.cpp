#include "app/lora_recipe.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>
#include <sstream>

#include "app/adapter_config.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

/// Sorted, since their order means nothing.
std::vector<std::string> read_targets(const Options& options) {
  std::set<std::string> names;
  for (std::string typed : options.list("lora-targets")) {
    std::ranges::replace(typed, ',', ' ');
    std::istringstream words(typed);
    for (std::string name; words >> name;) names.insert(name);
  }
  if (names.empty() || (names.size() > 1 && names.contains("all-linear"))) {
    options.reject("lora-targets", "names of modules, or all-linear alone");
  }
  return {names.begin(), names.end()};
}

bool is_adapter_alone(const Path& folder) {
  return is_present(folder / adapter_config_name) && !is_present(folder / "config.json");
}

std::string find_adapter(const Options& options, Command command, const std::string& model) {
  if (is_adapter_alone(model)) {
    if (options.on_command_line("adapter")) options.reject("model", "the base model of --adapter");
    return model;
  }
  // `eval --config run/recipe.yaml --model merged` does not mean the adapter that the run began
  // with.
  const bool is_superseded = command != Command::train && options.on_command_line("model") &&
                             !options.on_command_line("adapter");
  if (!options.has("adapter") || is_superseded) return "";
  std::string folder = options.text("adapter");
  if (!is_present(Path(folder) / adapter_config_name)) {
    options.reject("adapter", fmt::format("a folder with PEFT's {}", adapter_config_name));
  }
  return folder;
}

void adopt(const AdapterConfig& config, const std::string& adapter, const Options& options,
           ModelRecipe& model) {
  if (!options.has("task")) model.task = config.task;
  if (model.model != adapter) return;
  if (config.base_model.empty()) {
    throw InputError(fmt::format(
        "--model: {} is an adapter that names no base model; give it as --adapter", adapter));
  }
  model.model = config.base_model;
}

}  // namespace

void LoraRecipe::read_lora(const Options& options, Command command, ModelRecipe& model) {
  adapter = find_adapter(options, command, model.model);
  if (!adapter.empty()) {
    const AdapterConfig config = AdapterConfig::read(adapter);
    adopt(config, adapter, options, model);
    lora = config.lora;
  }
  const LoraSettings stored = lora;
  lora.rank = options.integer("lora-rank", 0, most_lora_rank, lora.rank);
  lora.alpha = options.real("lora-alpha", Range::positive, lora.alpha);
  lora.dropout = options.real("lora-dropout", Range::fraction, lora.dropout);
  // Targets can be spelt in many ways, so it is the adapter's tensors that are checked against
  // them.
  if (options.has("lora-targets")) lora.targets = read_targets(options);

  if (!adapter.empty()) {
    const auto require_same = [&](const char* name, auto given, auto own) {
      if (given != own) options.reject(name, fmt::format("{}, as in the adapter {}", own, adapter));
    };
    require_same("lora-rank", lora.rank, stored.rank);
    require_same("lora-alpha", lora.alpha, stored.alpha);
  } else if (!options.has("lora-rank")) {
    for (const std::string name : {"lora-alpha", "lora-dropout", "lora-targets"}) {
      if (options.has(name)) throw InputError("--" + name + " needs --lora-rank");
    }
  }
}

void LoraRecipe::write_lora(RecipeWriter& writer) const {
  if (lora.rank == 0) return;
  if (!adapter.empty()) writer.put_text("adapter", absolute(Path(adapter)).string());
  writer.put("lora-rank", lora.rank);
  writer.put("lora-alpha", lora.alpha);
  writer.put("lora-dropout", lora.dropout);
  writer.put_text("lora-targets", lora.targets.empty()
                                      ? "all-linear"
                                      : fmt::format("{}", fmt::join(lora.targets, ",")));
}

}  // namespace lockstep
