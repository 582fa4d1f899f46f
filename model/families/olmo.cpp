#include "model/families/families.hpp"

namespace lockstep::families {
namespace {

Architecture like_olmo(const char* family, const Config& config,
                       bool rotates_by_layer_type = false) {
  Architecture model = like_llama(
      family, config,
      {.epsilon = 1e-5, .padding_token = 1, .rotates_by_layer_type = rotates_by_layer_type});
  for (BlockSpec& block : model.blocks) read_attention_bias(config, block.attention());
  return model;
}

Architecture with_norms_on_branches(Architecture model) {
  for (BlockSpec& block : model.blocks) {
    block.norm_place = NormPlace::on_branch;
    block.mixer_norm = "post_attention_layernorm";
    block.feed_forward_norm = "post_feedforward_layernorm";
    norm_queries_and_keys(block.attention(), false);
  }
  return model;
}

}  // namespace

Architecture olmo(const Config& config) {
  Architecture model = like_olmo("Olmo", config);
  model.norm = {NormKind::layer_without_weights, 1e-5};
  for (BlockSpec& block : model.blocks) {
    block.norm = model.norm;
    if (config.has("clip_qkv"))
      block.attention().clip = static_cast<float>(config.positive("clip_qkv"));
  }
  return model;
}

Architecture olmo2(const Config& config) {
  return with_norms_on_branches(like_olmo("Olmo2", config));
}

// In transformers 5, `rope_theta` reaches only the layers with full attention.
Architecture olmo3(const Config& config) {
  constexpr double usual_base = 500000;
  Architecture model = with_norms_on_branches(like_olmo("Olmo3", config, true));
  read_rotary_by_layer_type(config, model, read_sliding_layers(config, model, 4, 4096),
                            config.positive("rope_theta", usual_base), usual_base);
  return model;
}

Architecture olmoe(const Config& given) {
  const Config config =
      given.with_defaults(R"({"max_position_embeddings": 4096, "router_aux_loss_coef": 0.01})");
  config.only("clip_qkv", "null");
  Architecture model = like_olmo("Olmoe", config);
  model.has_known_classifier = false;
  model.file_form.expert_layers = {"gate_proj", "up_proj", "down_proj"};
  MixtureSpec experts = read_experts(config, model, model.blocks.front().mlp().width, 64, 8);
  experts.renormalises = config.flag("norm_topk_prob", false);
  for (BlockSpec& block : model.blocks) {
    norm_queries_and_keys(block.attention(), false);
    block.feed_forward = experts;
  }
  return model;
}

}  // namespace lockstep::families
