#include "app/recipe/lora_recipe.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <set>
#include <sstream>
#include <utility>

#include "app/adapter/adapter_config.hpp"
#include "io/text/text.hpp"
#include "io/tokenizer/text_encoder.hpp"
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

std::vector<Token> read_tokens(const Options& options) {
  std::set<Token> tokens;
  for (const std::string& typed : split_at_commas(options.text("lora-tokens"))) {
    Token token = -1;
    const auto [end, error] = std::from_chars(typed.data(), typed.data() + typed.size(), token);
    if (error != std::errc() || end != typed.data() + typed.size() || token < 0) {
      options.reject("lora-tokens", "auto, none, or token ids with commas between them");
    }
    tokens.insert(token);
  }
  return {tokens.begin(), tokens.end()};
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
    adapter_has_more = has_tokenizer(adapter) ||
                       is_present(Path(adapter) / "chat_template.jinja") ||
                       !config.revision.empty();
    adapter_brings_all = options.choice("adapter-brings", {"all", "weights"}) == 0;
    if (adapter_brings_all && model.model == config.base_model) model.revision = config.revision;
  }
  const LoraSettings stored = lora;
  lora.rank = options.integer("lora-rank", 0, most_lora_rank, lora.rank);
  lora.alpha = options.real("lora-alpha", Range::positive, lora.alpha);
  lora.dropout = options.real("lora-dropout", Range::fraction, lora.dropout);
  // Targets can be spelt in many ways, so it is the adapter's tensors that are checked against
  // them.
  if (options.has("lora-targets")) lora.targets = read_targets(options);

  if (lora.rank > 0 && !only_infers(command)) {
    const std::string tokens = in_lower_case(options.text("lora-tokens", "auto"));
    chooses_tokens = tokens == "auto";
    if (!chooses_tokens && tokens != "none") lora.tokens = read_tokens(options);
  }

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
    if (options.on_command_line("lora-tokens")) throw InputError("--lora-tokens needs --lora-rank");
  }
}

void LoraRecipe::resolve_tokens(const std::vector<Token>& unfamiliar) {
  // An adapter that treats the two tables in its own way is left as it is.
  const bool is_particular =
      lora.embedding.is_whole || lora.head.is_whole ||
      (!lora.head.tokens.empty() && lora.head.tokens != lora.embedding.tokens);
  has_new_tokens = !unfamiliar.empty() && !is_particular;
  if (std::exchange(chooses_tokens, false) && has_new_tokens) lora.tokens = unfamiliar;
}

void LoraRecipe::write_lora(RecipeWriter& writer) const {
  if (lora.rank == 0) return;
  if (!adapter.empty()) writer.put_text("adapter", absolute(Path(adapter)).string());
  if (adapter_has_more) writer.put("adapter-brings", adapter_brings_all ? "all" : "weights");
  writer.put("lora-rank", lora.rank);
  writer.put("lora-alpha", lora.alpha);
  writer.put("lora-dropout", lora.dropout);
  writer.put_text("lora-targets", lora.targets.empty()
                                      ? "all-linear"
                                      : fmt::format("{}", fmt::join(lora.targets, ",")));
  if (!lora.tokens.empty()) {
    writer.put_text("lora-tokens", fmt::format("{}", fmt::join(lora.tokens, ",")));
  } else if (has_new_tokens) {
    writer.put("lora-tokens", "none");
  }
}

}  // namespace lockstep
