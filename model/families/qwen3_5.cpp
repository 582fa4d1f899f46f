#include "model/families/families.hpp"

namespace lockstep::families {
namespace {

DeltaNetSpec read_delta_net(const Config& config) {
  const auto head_size = [&](const char* key) {
    return config.integer(key, 1, DeltaShape::most_head_size, 128);
  };
  const DeltaShape shape{config.size("linear_num_key_heads", 16),
                         config.size("linear_num_value_heads", 32),
                         head_size("linear_key_head_dim"), head_size("linear_value_head_dim")};
  if (shape.value_heads % shape.key_heads != 0)
    config.reject("linear_num_value_heads", "a multiple of linear_num_key_heads");
  return {shape, config.integer("linear_conv_kernel_dim", 1, Convolution::most_taps, 4)};
}

/// Gated DeltaNet in most blocks, and gated attention in the others.
Architecture like_qwen3_next(const char* family, const Config& given, Index key_heads,
                             bool groups_by_key_head) {
  const Config config =
      given.with_defaults(R"({"partial_rotary_factor": 0.25, "intermediate_size": 5632})");
  Architecture model = like_llama(family, config,
                                  {.max_positions = 32768,
                                   .key_heads = key_heads,
                                   .head_size = 256,
                                   .dialect = Rotary::Dialect::partial});
  model.norm.kind = NormKind::rms_adding_one;
  model.file_form.carried = {"mtp.*"};

  DeltaNetSpec delta_net = read_delta_net(config);
  delta_net.groups_by_key_head = groups_by_key_head;
  const Index interval = config.size("full_attention_interval", 4);
  const std::vector<bool> is_linear =
      read_layer_types(config, std::ssize(model.blocks), "linear_attention",
                       [&](Index block) { return (block + 1) % interval != 0; });
  for (std::size_t i = 0; i < is_linear.size(); ++i) {
    BlockSpec& block = model.blocks[i];
    block.norm = model.norm;
    read_attention_bias(config, block.attention());
    norm_queries_and_keys(block.attention(), true);
    block.attention().gates_output = true;
    if (is_linear[i]) block.mixer = delta_net;
  }
  return model;
}

MixtureSpec read_qwen_experts(const Config& config, Architecture& model, Index usual_count,
                              Index usual_chosen) {
  model.file_form.expert_layers = {"gate_proj", "up_proj", "down_proj"};
  MixtureSpec experts = read_experts(config, model, config.size("moe_intermediate_size", 512),
                                     usual_count, usual_chosen);
  experts.shared_width = config.size("shared_expert_intermediate_size", 512);
  return experts;
}

/// A text model that was taken from one with a tower is saved under the names of that.
Architecture as_text_model(Architecture model) {
  model.classifier = "TextForSequenceClassification";
  model.headless = "TextModel";
  model.file_form.renamings = {{"model.", "model.language_model.", false}};
  return model;
}

/// `AutoModelForCausalLM` takes the text model alone, so both must agree on the tying.
Architecture with_vision(const Config& config, Architecture (*read_text)(const Config&)) {
  Architecture model = with_towers(config, read_text, {"visual"}, false);
  model.file_form.loads_text_alone = true;
  if (model.is_tied != config.section("text_config").flag("tie_word_embeddings", false))
    config.reject("tie_word_embeddings", "the same as in text_config");
  return model;
}

}  // namespace

Architecture qwen3_next(const Config& config) {
  Architecture model = like_qwen3_next("Qwen3Next", config, 2, true);
  MixtureSpec experts = read_qwen_experts(config, model, 512, 10);
  experts.renormalises = config.flag("norm_topk_prob", true);
  place_experts(config, model, experts);
  return model;
}

Architecture qwen3_5_text(const Config& config) {
  return as_text_model(like_qwen3_next(
      "Qwen3_5", config.with_defaults(R"({"intermediate_size": 12288})"), 4, false));
}

Architecture qwen3_5_moe_text(const Config& config) {
  Architecture model = as_text_model(like_qwen3_next("Qwen3_5Moe", config, 2, false));
  model.has_known_classifier = false;
  const MixtureSpec experts = read_qwen_experts(config, model, 256, 8);
  for (BlockSpec& block : model.blocks) block.feed_forward = experts;
  return model;
}

Architecture qwen3_5(const Config& config) { return with_vision(config, qwen3_5_text); }
Architecture qwen3_5_moe(const Config& config) { return with_vision(config, qwen3_5_moe_text); }

}  // namespace lockstep::families
