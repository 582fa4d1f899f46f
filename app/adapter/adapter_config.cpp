#include "app/adapter/adapter_config.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "app/adapter/adapter_weights.hpp"
#include "app/adapter/own_base.hpp"
#include "io/text/json.hpp"

namespace lockstep {
namespace {

/// Read here, or without effect on what an adapter computes.
constexpr auto accepted_keys = std::to_array<std::string_view>({"auto_mapping",
                                                                "base_model_name_or_path",
                                                                "ensure_weight_tying",
                                                                "eva_config",
                                                                "fan_in_fan_out",
                                                                "inference_mode",
                                                                "layers_pattern",
                                                                "lora_alpha",
                                                                "lora_dropout",
                                                                "megatron_core",
                                                                "modules_to_tie",
                                                                "peft_version",
                                                                "qalora_group_size",
                                                                "r",
                                                                "revision",
                                                                "runtime_config",
                                                                "target_modules",
                                                                "target_parameters",
                                                                "trainable_token_indices",
                                                                "use_rslora"});

/// How PEFT names the experts' joined gate and up layers, when it doubles their rank.
constexpr const char* joined_pattern = R"(.*\.gate_up_proj)";

[[noreturn]] void refuse_setting(const std::string& key, const std::string& expected,
                                 const Json& found) {
  throw InputError(fmt::format("{}: expected {}, found {}", key, expected, excerpt(found)));
}

bool is_among(const Json& value, std::initializer_list<Json> choices) {
  return std::ranges::count(choices, value) > 0;
}

bool names_table(const Json& module) {
  return module.is_string() && (is_embedding_module(module) || is_token_head_module(module));
}

/// What is expected instead, unless plain LoRA can have this value.
std::optional<std::string> objection_to(const std::string& key, const Json& value) {
  const auto unless = [](bool is_fine, const char* expected) {
    return is_fine ? std::nullopt : std::optional<std::string>(expected);
  };
  if (std::ranges::count(accepted_keys, key) > 0) return std::nullopt;
  if (key == "rank_pattern" || key == "alpha_pattern") {
    if (value.size() == 1 && value.contains(joined_pattern)) return std::nullopt;
  }
  if (key == "peft_type") return unless(value == "LORA", "LORA");
  if (key == "task_type") {
    return unless(is_among(value, {nullptr, "CAUSAL_LM", "SEQ_CLS"}), "CAUSAL_LM or SEQ_CLS");
  }
  if (key == "bias") return unless(value == "none", "none");
  if (key == "init_lora_weights") {
    return unless(value.is_boolean() || is_among(value, {"gaussian", "eva", "orthogonal"}),
                  "a method that leaves the base model's weights as they are");
  }
  if (key == "modules_to_save") {
    const auto is_known = [](const Json& name) {
      return is_among(name, {"classifier", "pre_classifier", "score"}) || names_table(name) ||
             (name.is_string() && is_pooler_module(name));
    };
    return unless(std::all_of(value.begin(), value.end(), is_known),
                  "only the embedding and the head");
  }
  return unless(value.empty() || value == false,
                "it to be off, since only plain LoRA is supported");
}

std::vector<std::string> targets_of(const Json& given, const std::vector<std::string>& modules) {
  if (given == "all-linear") return {"all-linear"};
  // Any other string is a regular expression, and the weights show what it has matched.
  if (given.is_string()) return modules;
  // Lists are often written for several architectures at once.
  auto targets = given.get<std::vector<std::string>>();
  std::erase_if(targets, [&](const std::string& target) {
    return std::ranges::none_of(modules, [&](const std::string& module) {
      return module == target || module.ends_with("." + target);
    });
  });
  if (targets.empty()) refuse_setting("target_modules", "modules that it has weights for", given);
  std::ranges::sort(targets);
  return targets;
}

/// The adapters of experts and routers, which PEFT names apart from those of layers.
void read_parameters(const Json& fields, LoraSettings& lora) {
  const Json listed = field_of(fields, "target_parameters");
  lora.parameters =
      listed.is_null() ? std::vector<std::string>{} : listed.get<std::vector<std::string>>();
  constexpr std::array endings{".gate_up_proj", ".down_proj", ".gate.weight", ".router.weight"};
  for (const std::string& name : lora.parameters.value()) {
    const auto is_ending = [&](const char* ending) { return ("." + name).ends_with(ending); };
    if (std::ranges::none_of(endings, is_ending))
      refuse_setting("target_parameters", "experts or routers", name);
  }
  const Json rank = field_of(field_of(fields, "rank_pattern"), joined_pattern);
  const Json alpha = field_of(field_of(fields, "alpha_pattern"), joined_pattern);
  if (rank.is_null() && alpha.is_null()) return;
  if (rank != 2 * lora.rank || alpha != 2 * lora.alpha)
    refuse_setting("rank_pattern", "twice the rank, with twice the alpha",
                   fields.value("rank_pattern", Json()));
  lora.joined_rank_factor = 2;
}

LoraSettings settings_in(const Json& fields) {
  const Json rank = fields.value("r", Json(8));
  if (!rank.is_number_integer() || rank < 1 || rank > most_lora_rank) {
    refuse_setting("r", fmt::format("a whole number from 1 to {}", most_lora_rank), rank);
  }
  const Json alpha = fields.value("lora_alpha", Json(8));
  if (!alpha.is_number() || alpha <= 0) refuse_setting("lora_alpha", "a number above 0", alpha);
  const Json dropout = fields.value("lora_dropout", Json(0));
  if (!dropout.is_number() || dropout < 0 || dropout >= 1) {
    refuse_setting("lora_dropout", "a number from 0 to under 1", dropout);
  }
  LoraSettings lora{rank, alpha, dropout};
  // Its scale of alpha / sqrt(r) is plain LoRA's with this alpha.
  if (fields.value("use_rslora", false)) lora.alpha *= std::sqrt(static_cast<double>(lora.rank));
  return lora;
}

std::vector<Token> trainable_tokens_in(const Json& list) {
  const auto is_token = [](const Json& id) { return id.is_number_unsigned() && id < 1 << 24; };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_token) ||
      std::set<Json>(list.begin(), list.end()).size() < list.size()) {
    refuse_setting("trainable_token_indices", "different token ids", list);
  }
  return list;
}

void read_tables(const Json& fields, const AdapterWeights& weights, LoraSettings& lora) {
  lora.embedding.is_whole = weights.embedding_rows() > 0;
  lora.head.is_whole = weights.token_head_rows() > 0;
  // Tables that PEFT stored without being asked, because they had grown, replace the model's own.
  const Json saved = field_of(fields, "modules_to_save");
  lora.keeps_tied =
      lora.embedding.is_whole && (field_of(fields, "ensure_weight_tying") == true ||
                                  std::none_of(saved.begin(), saved.end(), names_table));
  const bool has_table = lora.embedding.is_whole || lora.head.is_whole;
  if (!has_table && std::any_of(saved.begin(), saved.end(), names_table) &&
      weights.classifier_rows() == 0) {
    refuse_setting("modules_to_save", "modules that it has weights for", saved);
  }

  const Json tokens = field_of(fields, "trainable_token_indices");
  if (tokens.is_null()) return;
  const Json by_module = tokens.is_object() ? tokens : Json{{"embed_tokens", tokens}};
  for (const auto& [module, list] : by_module.items()) {
    if (!names_table(module))
      refuse_setting("trainable_token_indices", "the embedding or the head", module);
    if (is_embedding_module(module) && !list.empty() &&
        !weights.has_tokens_of(is_embedding_module)) {
      refuse_setting("trainable_token_indices", "tokens that it has rows for", list);
    }
    (is_embedding_module(module) ? lora.embedding : lora.head).tokens = trainable_tokens_in(list);
  }
  // The same tokens of two tied tables have one set of rows.
  if (lora.head.tokens == lora.embedding.tokens && !weights.has_tokens_of(is_token_head_module))
    lora.head.tokens.clear();
}

void write_tables(const Model& model, Json& fields) {
  const bool is_tied = model.head_table == model.embedding_table;
  Json tokens;
  const auto write = [&](TensorId id, const std::optional<TokenRows>& rows) {
    const std::string module = module_of(model.tensors[id].name);
    const std::string name = module.substr(module.rfind('.') + 1);
    if (!model.tensors[id].frozen) fields["modules_to_save"].push_back(name);
    if (rows) tokens[name] = rows->tokens;
  };
  write(model.embedding_table, model.embedding_rows);
  if (model.head_table >= 0 && !is_tied) write(model.head_table, model.head_rows);
  if (is_tied && !model.tensors[model.head_table].frozen) {
    fields["modules_to_save"].push_back("lm_head");
    fields["ensure_weight_tying"] = true;
  }
  if (!tokens.is_null()) fields["trainable_token_indices"] = is_tied ? tokens.front() : tokens;
}

/// The adapter may have moved with its own base, and that may have been left out or deleted.
void locate_own_base(const Path& folder, AdapterConfig& config) {
  const std::optional<OwnBase> own = OwnBase::of(folder);
  if (!own) return;
  if (is_present(folder / own->folder)) {
    config.base_model = absolute(folder / own->folder).lexically_normal();
  } else if (!is_present(config.base_model)) {
    config.base_model = own->source;
    config.revision = own->revision;
  }
}

}  // namespace

AdapterConfig AdapterConfig::read(const Path& folder,
                                  const std::shared_ptr<const OpenCheckpoint>& checkpoint) {
  const Path path = folder / adapter_config_name;
  const Json fields = read_json_object(path);
  AdapterConfig config;
  reading_json(path, [&] {
    if (!fields.contains("peft_type")) refuse_setting("peft_type", "LORA", {});
    for (const auto& [key, value] : fields.items()) {
      if (const auto expected = objection_to(key, value)) refuse_setting(key, *expected, value);
    }
    config.lora = settings_in(fields);
    const Json base = fields.value("base_model_name_or_path", Json());
    if (!base.is_null()) config.base_model = base;
    if (const Json named = field_of(fields, "revision"); !named.is_null()) config.revision = named;
    if (fields.value("task_type", Json()) == "SEQ_CLS") config.task = Task::classify;
  });
  locate_own_base(folder, config);
  const AdapterWeights weights(folder, checkpoint);
  if (config.task == Task::classify && weights.classifier_rows() == 1) config.task = Task::reward;
  std::vector<std::string> modules = weights.modules();
  std::erase_if(modules, [](const std::string& module) {
    return module.ends_with(".experts") || module.ends_with(".experts.base_layer");
  });
  reading_json(path, [&] {
    read_parameters(fields, config.lora);
    const Json targets = field_of(fields, "target_modules");
    const bool has_layers = !targets.empty() || config.lora.parameters.value().empty();
    if (has_layers && !modules.empty()) config.lora.targets = targets_of(targets, modules);
    read_tables(fields, weights, config.lora);
  });
  return config;
}

std::vector<std::string> adapter_labels(const Path& folder,
                                        const std::shared_ptr<const OpenCheckpoint>& checkpoint) {
  const Path path = folder / base_config_name;
  if (!is_present(path) || AdapterConfig::read(folder, checkpoint).task != Task::classify)
    return {};
  const Json config = read_json_object(path);
  std::vector<std::string> labels;
  reading_json(path, [&] {
    const Json& names = config.at("id2label");
    while (labels.size() < names.size()) labels.push_back(names.at(std::to_string(labels.size())));
  });
  return labels;
}

std::string AdapterConfig::to_text(const Model& model) const {
  const bool classifies = has_classifier_head(task);
  const bool has_whole_alpha = lora.alpha == std::floor(lora.alpha) && lora.alpha < 0x1p53;
  Json fields{
      {"peft_type", "LORA"},
      {"task_type", classifies ? "SEQ_CLS" : "CAUSAL_LM"},
      {"base_model_name_or_path", base_model.empty() ? Json() : Json(base_model)},
      {"r", lora.rank},
      {"lora_alpha", has_whole_alpha ? Json(static_cast<Index>(lora.alpha)) : Json(lora.alpha)},
      {"lora_dropout", lora.dropout},
      {"target_modules", model.adapted_modules},
      {"modules_to_save", classifies ? Json::array({"classifier", "score"}) : Json()},
      {"bias", "none"},
      {"fan_in_fan_out", model.stores_inputs_first},
      {"inference_mode", true}};
  if (!model.adapted_parameters.empty()) fields["target_parameters"] = model.adapted_parameters;
  if (lora.joined_rank_factor > 1) {
    fields["rank_pattern"][joined_pattern] = lora.joined_rank_factor * lora.rank;
    fields["alpha_pattern"][joined_pattern] =
        static_cast<double>(lora.joined_rank_factor) * lora.alpha;
  }
  if (!revision.empty()) fields["revision"] = revision;
  const bool holds_pooler = std::ranges::any_of(model.tensors, [](const TensorSpec& tensor) {
    return !tensor.frozen && is_pooler_module(module_of(tensor.name));
  });
  if (holds_pooler) fields["modules_to_save"].push_back("pooler.dense");
  write_tables(model, fields);
  // A path may hold bytes that JSON cannot.
  return fields.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace lockstep
