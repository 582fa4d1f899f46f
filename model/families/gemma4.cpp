#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "model/families/families.hpp"

namespace lockstep::families {
namespace {

/// What a block has in place of the config's own sizes of heads.
nlohmann::json head_overrides(const Config& config, Index block, bool slides) {
  if (!config.names("per_layer_config")) {
    if (slides) return nlohmann::json::object();
    nlohmann::json own{{"head_dim", config.size("global_head_dim", 512)}};
    if (config.flag("attention_k_eq_v", false) && config.has("num_global_key_value_heads"))
      own["num_key_value_heads"] = config.size("num_global_key_value_heads");
    return own;
  }
  if (!config.has("per_layer_config")) return nlohmann::json::object();
  const Config all = config.section("per_layer_config");
  for (const auto& [number, fields] : all.json().items()) {
    if (number.substr(std::min(number.find_first_not_of('0'), number.size() - 1)) !=
        std::to_string(block))
      continue;
    if (all.section(number).json().size() >
        fields.count("head_dim") + fields.count("num_key_value_heads"))
      all.reject(number, "no fields but head_dim and num_key_value_heads");
    return fields;
  }
  return nlohmann::json::object();
}

/// Each of the last blocks uses the keys and values of the last earlier block of its type.
void share_keys(const Config& config, Architecture& model, const std::vector<bool>& slides) {
  const Index blocks = std::ssize(model.blocks);
  const Index first = blocks - config.integer("num_kv_shared_layers", 0, blocks - 1, 0);
  for (Index i = first; i < blocks; ++i) {
    Index lender = first - 1;
    while (lender >= 0 && slides[lender] != slides[i]) --lender;
    if (lender < 0)
      config.reject("num_kv_shared_layers", "an earlier layer of each type that shares");
    AttentionSpec& attention = model.blocks[i].attention();
    attention.key_lender = lender;
    attention.shape.key_heads = model.blocks[lender].attention().shape.key_heads;
    if (config.flag("use_double_wide_mlp", false)) model.blocks[i].mlp().width *= 2;
    model.file_form.carried.push_back(fmt::format("*layers.{}.self_attn.[kv]_*", i));
  }
}

Architecture like_gemma4(const char* family, const Config& given, Index usual_window) {
  Config config =
      given.with_defaults(R"({"vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216,
      "num_hidden_layers": 30, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256})");
  config.only("use_bidirectional_attention", R"("vision")");
  config.only("rope_scaling", "null");
  if (!config.has("rope_parameters")) {
    config = config.with(
        {{"rope_parameters",
          {{"full_attention", {{"rope_type", "proportional"}, {"partial_rotary_factor", 0.25}}}}}});
  }
  Architecture model = like_gemma(family, config, NormKind::rms);
  model.has_known_classifier = false;
  model.headless = "TextModel";

  std::vector<bool> slides = read_layer_types(config, std::ssize(model.blocks), "sliding_attention",
                                              [](Index block) { return (block + 1) % 6 != 0; });
  slides.back() = false;  // transformers sees to that.
  apply_window(config, model, slides, usual_window);
  for (Index i = 0; i < std::ssize(slides); ++i) {
    model.blocks[i].output_factor = "layer_scalar";
    AttentionSpec& attention = model.blocks[i].attention();
    attention.shape = read_heads(config.with(head_overrides(config, i, slides[i])), model.hidden,
                                 "num_attention_heads");
    attention.score_factor = std::sqrt(attention.shape.head_size);
    attention.values_are_keys = config.flag("attention_k_eq_v", false) && !slides[i];
    attention.norms_values = true;
    norm_queries_and_keys(attention, true);
  }
  read_rotary_by_layer_type(config, model, slides, 1e6, 1e4);
  share_keys(config, model, slides);
  return model;
}

Architecture with_gemma4_towers(const Config& config, Architecture (*read_text)(const Config&)) {
  return with_towers(
      config, read_text,
      {"vision_tower", "audio_tower", "vision_embedder", "embed_vision", "embed_audio"}, true);
}

}  // namespace

Architecture gemma4_text(const Config& config) {
  Architecture model = like_gemma4("Gemma4", config, 512);
  model.per_layer_width = config.integer("hidden_size_per_layer_input", 0, 1 << 16, 256);
  model.per_layer_vocabulary = config.size("vocab_size_per_layer_input", 262144);
  if (model.per_layer_width > 0 && model.per_layer_vocabulary < model.vocabulary) {
    config.reject("vocab_size_per_layer_input",
                  fmt::format("a row for each of the {} tokens, added ones too", model.vocabulary));
  }
  if (!config.flag("enable_moe_block", false)) return model;
  MixtureSpec experts = read_experts(config, model, config.size("moe_intermediate_size"),
                                     config.size("num_experts"), config.size("top_k_experts"));
  model.balance_weight = 0;  // transformers has no such loss for it.
  experts.router = "router";
  experts.experts = "experts";
  experts.nonlinearity = model.blocks.front().mlp().nonlinearity;
  for (BlockSpec& block : model.blocks) block.experts_beside = experts;
  return model;
}

Architecture gemma4_unified_text(const Config& config) {
  return like_gemma4("Gemma4Unified",
                     config.with_defaults(R"({"max_position_embeddings": 262144})"), 1024);
}

Architecture gemma4(const Config& config) { return with_gemma4_towers(config, gemma4_text); }
Architecture gemma4_unified(const Config& config) {
  return with_gemma4_towers(config, gemma4_unified_text);
}

}  // namespace lockstep::families
