#include "io/weights/exported_config.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "io/text/text.hpp"

namespace lockstep {
namespace {

/// transformers 4 takes exactly three fields for Phi-3, and derives the rest from the lengths. A
/// factor that they do not imply stays, since to be refused there is better than to be misread.
void shorten_phi3_rope(Json& config, Json& rope) {
  const double original = config.value("original_max_position_embeddings", 4096.0);
  const double stretch = config.value("max_position_embeddings", 4096.0) / original;
  const double amplitude = std::sqrt(1 + std::log(std::max(stretch, 1.0)) / std::log(original));
  Json shortest{{"type", "longrope"},
                {"short_factor", field_of(rope, "short_factor")},
                {"long_factor", field_of(rope, "long_factor")}};
  for (const auto& [key, implied] :
       {std::pair{"factor", stretch}, {"attention_factor", amplitude}}) {
    const Json given = field_of(rope, key);
    if (given.is_number() && std::abs(given.get<double>() / implied - 1) > 1e-7)
      shortest[key] = given;
  }
  rope = shortest;
}

/// transformers 4 has fields of their own for the layers that slide.
void spell_out_layer_types(Json& config) {
  const Json rope = config["rope_parameters"];
  Json full = field_of(rope, "full_attention");
  const Json sliding_base = field_of(field_of(rope, "sliding_attention"), "rope_theta");
  if (!full.is_object()) return;
  if (full.contains("rope_theta")) config["rope_theta"] = full["rope_theta"];
  if (sliding_base.is_number() && config["model_type"] == "gemma3_text")
    config["rope_local_base_freq"] = sliding_base;
  full.erase("rope_theta");
  if (full.value("rope_type", "default") != "default" && field_of(config, "rope_scaling").empty())
    config["rope_scaling"] = full;
}

/// False if it has them all already.
bool add_end_tokens(Json& settings, const std::vector<Token>& ends) {
  const std::vector<Token> former = end_tokens_in(settings);
  std::vector<Token> all;
  for (const std::vector<Token>* tokens : {&ends, &former}) {
    std::ranges::copy_if(*tokens, std::back_inserter(all),
                         [&](Token token) { return std::ranges::count(all, token) == 0; });
  }
  if (std::ranges::is_permutation(all, former)) return false;
  settings["eos_token_id"] = all.size() == 1 ? Json(all.front()) : Json(all);
  return true;
}

}  // namespace

const char* torch_name(DType dtype) {
  if (dtype == DType::fp32) return "float32";
  return dtype == DType::bf16 ? "bfloat16" : "float16";
}

DType type_named_by_torch(const std::string& name) {
  for (const DType dtype : {DType::fp32, DType::bf16, DType::fp16}) {
    if (name == torch_name(dtype)) return dtype;
  }
  throw InputError("expected the dtype float32, bfloat16 or float16, found " + excerpt(name));
}

// transformers 4 ignores `rope_parameters`, and would silently fall back to its default base.
Json portable_config(Json config) {
  // An export says itself whether it is quantised.
  config.erase("quantization_config");
  if (field_of(config, "text_config").is_object())
    config["text_config"] = portable_config(config["text_config"]);
  const Json type = field_of(config, "model_type");
  // transformers' usual attention leaves out the cap on scores that the model was trained with.
  if (type == "gemma2" && !config.value("attn_logit_softcapping", Json(50)).is_null())
    config["_attn_implementation"] = "eager";
  // llama.cpp's converter needs the name that transformers has dropped.
  if (type == "gpt2") config.emplace("n_ctx", config.value("n_positions", Json(1024)));
  // transformers 5 saves the count under a name that 4 ignores.
  if (type == "qwen3_moe" && config.contains("num_local_experts") &&
      !config.contains("num_experts"))
    config["num_experts"] = config["num_local_experts"];
  if (type == "gemma3_text" || type == "olmo3") {
    if (config.contains("rope_parameters")) spell_out_layer_types(config);
    return config;
  }
  const bool has_older = !config.value("rope_scaling", Json()).empty();
  Json rope = config.value(has_older ? "rope_scaling" : "rope_parameters", Json());
  if (!rope.is_object()) return config;
  if (rope.contains("rope_theta")) config["rope_theta"] = rope["rope_theta"];
  const char* share = "partial_rotary_factor";
  if (type == "gpt_neox") {
    if (rope.contains("rope_theta")) config["rotary_emb_base"] = rope["rope_theta"];
    if (rope.contains(share)) config["rotary_pct"] = rope[share];
  }
  if (rope.contains(share) && rope[share] != 1) config[share] = rope[share];
  rope.erase("rope_theta");
  if (rope.value("rope_type", rope.value("type", Json("default"))) == "default") {
    if (has_older) config["rope_parameters"] = std::exchange(config["rope_scaling"], nullptr);
    return config;
  }
  if (type == "phi3" && rope.contains("long_factor")) {
    shorten_phi3_rope(config, rope);
  }
  config["rope_scaling"] = rope;
  return config;
}

std::vector<Token> end_tokens_in(const Json& settings) {
  std::vector<Token> tokens;
  for (const Json& id : field_of(settings, "eos_token_id")) tokens.push_back(id.get<Token>());
  return tokens;
}

std::vector<Token> declared_end_tokens(const Path& folder) {
  for (const Path& path : {folder / "generation_config.json", folder / "config.json"}) {
    if (!is_present(path)) continue;
    const Json settings = read_json_object(path);
    std::vector<Token> tokens = reading_json(path, [&] { return end_tokens_in(settings); });
    if (tokens.empty())
      tokens = reading_json(path, [&] { return end_tokens_in(field_of(settings, "text_config")); });
    if (!tokens.empty()) return tokens;
  }
  return {};
}

void name_end_tokens(SmallFiles& companions, const std::vector<Token>& ends) {
  Json config = parse_object(companions.at("config.json"));
  const bool is_changed = add_end_tokens(config, ends);
  if (is_changed) companions["config.json"] = config.dump(2) + "\n";

  const char* name = "generation_config.json";
  if (!companions.contains(name) && !is_changed) return;
  Json generation = Json::object();
  if (companions.contains(name)) {
    generation = in_context(name, [&] { return parse_object(without_mark(companions[name])); });
  } else {
    for (const char* key : {"bos_token_id", "pad_token_id"}) {
      if (const Json id = field_of(config, key); id.is_number() && id >= 0) generation[key] = id;
    }
  }
  // Where this file exists, transformers does not look into the other.
  const bool is_silent = end_tokens_in(generation).empty();
  if (add_end_tokens(generation, is_silent ? end_tokens_in(config) : ends)) {
    companions[name] = generation.dump(2) + "\n";
  }
}

}  // namespace lockstep
