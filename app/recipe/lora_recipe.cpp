#include "app/recipe/lora_recipe.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <set>
#include <sstream>
#include <utility>

#include "app/adapter/adapter_config.hpp"
#include "app/adapter/open_checkpoint.hpp"
#include "app/adapter/own_base.hpp"
#include "io/chat/text_encoder.hpp"
#include "io/text/text.hpp"
#include "io/weights/hub_cache.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

/// Sorted, since their order means nothing.
std::vector<std::string> parse_targets(const TypedValue& typed) {
  std::set<std::string> names;
  for (std::string text : typed.texts()) {
    std::ranges::replace(text, ',', ' ');
    std::istringstream words(text);
    for (std::string name; words >> name;) names.insert(name);
  }
  if (names.empty() || (names.size() > 1 && names.contains("all-linear"))) {
    typed.reject("names of modules, or all-linear alone");
  }
  return {names.begin(), names.end()};
}

std::string targets_as_yaml(const std::vector<std::string>& targets) {
  return text_as_yaml(targets.empty() ? "all-linear" : fmt::to_string(fmt::join(targets, ",")));
}

std::vector<Token> parse_token_ids(const TypedValue& typed) {
  const std::string text = in_lower_case(typed.text());
  if (text == "auto" || text == "none") return {};
  std::set<Token> tokens;
  for (const std::string& id : split_at_commas(text)) {
    Token token = -1;
    const auto [end, error] = std::from_chars(id.data(), id.data() + id.size(), token);
    if (error != std::errc() || end != id.data() + id.size() || token < 0)
      typed.reject("auto, none, or token ids with commas between them");
    tokens.insert(token);
  }
  return {tokens.begin(), tokens.end()};
}

std::string token_ids_as_yaml(const std::vector<Token>& tokens) {
  return tokens.empty() ? "none" : text_as_yaml(fmt::to_string(fmt::join(tokens, ",")));
}

bool is_adapter_alone(const Path& folder) {
  return is_present(folder / adapter_config_name) && !is_present(folder / "config.json");
}

Path files_named(const std::string& name, const ModelRecipe& model) {
  const auto checkpoint = model.checkpoint_named(name);
  return checkpoint ? checkpoint->files() : Path(name);
}

std::string find_adapter(const Options& options, Command command, const ModelRecipe& model) {
  if (is_adapter_alone(files_named(model.model, model))) {
    if (options.on_command_line("adapter")) options.reject("model", "the base model of --adapter");
    return model.model;
  }
  // `eval --config run/recipe.yaml --model merged` does not mean the adapter that the run began
  // with.
  const bool is_superseded = command != Command::train && options.on_command_line("model") &&
                             !options.on_command_line("adapter");
  if (!options.has("adapter") || is_superseded) return "";
  std::string folder = options.text("adapter");
  if (!is_present(files_named(folder, model) / adapter_config_name)) {
    options.reject("adapter", model.checkpoint_named(folder)
                                  ? "a checkpoint of a run with LoRA"
                                  : fmt::format("a folder with PEFT's {}", adapter_config_name));
  }
  return folder;
}

void choose_base(const OwnBase& own, ModelRecipe& model) {
  const bool wants_source = model.quantizes == false;
  if (!wants_source && model.model != own.source) return;
  model.model = own.source;
  model.revision = own.revision;
  const std::string reason =
      wants_source ? "--quantize is none" : "the adapter lacks its folder " + own.folder;
  in_context(reason + ", so it takes the model that its base was made from",
             [&] { find_model(own.source, own.revision); });
}

/// `adapter` is as the option names it.
void adopt(const AdapterConfig& config, const std::string& adapter, const Options& options,
           ModelRecipe& model) {
  if (!options.has("task")) model.task = config.task;
  model.accepts_other_base = model.model != adapter && model.quantizes.has_value();
  if (model.model != adapter) return;
  if (config.base_model.empty()) {
    throw InputError(
        fmt::format("--model: {} is an adapter that names no base model; give it as --adapter, "
                    "beside its base as --model or its run's recipe as --config",
                    adapter));
  }
  model.model = config.base_model;
  if (const std::optional<OwnBase> own = OwnBase::of(files_named(adapter, model)))
    choose_base(*own, model);
}

LoraSettings with_typed_settings(LoraSettings stored, const LoraSettings& typed,
                                 const std::string& adapter, const Options& options) {
  const auto require_same = [&](const char* name, auto given, auto own) {
    if (options.has(name) && given != own)
      options.reject(name, fmt::format("{}, as in the adapter {}", own, adapter));
  };
  require_same("lora-rank", typed.rank, stored.rank);
  require_same("lora-alpha", typed.alpha, stored.alpha);
  if (options.has("lora-dropout")) stored.dropout = typed.dropout;
  // Targets can be spelt in many ways, so it is the adapter's tensors that are checked against
  // them.
  if (options.has("lora-targets")) stored.targets = typed.targets;
  stored.tokens = typed.tokens;
  return stored;
}

}  // namespace

void LoraRecipe::declare_lora(OptionList& list) {
  using namespace value_types;
  const bool adapts = lora.rank > 0;
  ValueType<std::string> folder = text("DIR");
  folder.to_yaml = [](const std::string& name) {
    return name.empty() ? "" : text_as_yaml(absolute(Path(name)));
  };
  list.add("adapter", adapter, folder,
           "A PEFT adapter to start from; its config gives the LoRA settings")
      .recorded_if(!adapter_checkpoint)
      .compared_by_contents();
  list.add("adapter-brings", adapter_brings_all, choice<bool>({{"all", true}, {"weights", false}}),
           "Also use an adapter's tokenizer, template and base revision, or not")
      .by_default("all")
      .recorded_if(adapter_has_more)
      .formerly("weights", "adapter");
  list.add("lora-rank", lora.rank, whole(0, most_lora_rank),
           "Freeze the model and train LoRA adapters of this rank; 0 is none")
      .by_default("0")
      .omitted_at_default();
  list.add("lora-alpha", lora.alpha, real(Range::positive),
           "An adapter's output is scaled by this over the rank")
      .by_default("8")
      .recorded_if(adapts);
  list.add("lora-dropout", lora.dropout, real(Range::fraction), "Dropout on the adapters' inputs")
      .by_default("0")
      .recorded_if(adapts);
  list.add("lora-targets", lora.targets,
           ValueType<std::vector<std::string>>{"NAME,...", parse_targets, targets_as_yaml},
           "The modules to adapt, such as q_proj,v_proj (all-linear)")
      .recorded_if(adapts);
  list.add("lora-tokens", lora.tokens,
           ValueType<std::vector<Token>>{
               "auto|none|ID,...", parse_token_ids, token_ids_as_yaml, {"auto", "none"}},
           "Tokens whose embedding and head rows train with the adapter (those new to the model)")
      .recorded_if(adapts && (has_new_tokens || !lora.tokens.empty()))
      .formerly("none", "lora-rank");
}

void LoraRecipe::settle_lora(const Options& options, Command command, ModelRecipe& model) {
  const std::string named = find_adapter(options, command, model);
  adapter = files_named(named, model);
  adapter_checkpoint = model.checkpoint_named(named);
  if (!adapter.empty()) {
    const AdapterConfig config = AdapterConfig::read(adapter, adapter_checkpoint);
    adopt(config, named, options, model);
    lora = with_typed_settings(config.lora, lora, named, options);
    adapter_has_more = has_tokenizer(adapter) ||
                       is_present(Path(adapter) / "chat_template.jinja") ||
                       !config.revision.empty();
    if (adapter_brings_all && model.model == config.base_model) model.revision = config.revision;
  } else if (!options.has("lora-rank")) {
    for (const std::string name : {"lora-alpha", "lora-dropout", "lora-targets"}) {
      if (options.has(name)) throw InputError("--" + name + " needs --lora-rank");
    }
    if (options.on_command_line("lora-tokens")) throw InputError("--lora-tokens needs --lora-rank");
  }
  if (lora.rank == 0 || only_infers(command)) {
    lora.tokens.clear();
  } else {
    chooses_tokens =
        !options.has("lora-tokens") || in_lower_case(options.text("lora-tokens")) == "auto";
  }
}

void LoraRecipe::resolve_tokens(const std::vector<Token>& unfamiliar) {
  // An adapter that treats the two tables in its own way is left as it is.
  const bool is_particular =
      lora.embedding.is_whole || lora.head.is_whole ||
      (!lora.head.tokens.empty() && lora.head.tokens != lora.embedding.tokens);
  has_new_tokens = !unfamiliar.empty() && !is_particular;
  if (std::exchange(chooses_tokens, false) && has_new_tokens) train_rows_of(unfamiliar);
}

void LoraRecipe::train_rows_of(const std::vector<Token>& tokens) {
  std::set<Token> all(lora.tokens.begin(), lora.tokens.end());
  all.insert(tokens.begin(), tokens.end());
  lora.tokens.assign(all.begin(), all.end());
}

}  // namespace lockstep
