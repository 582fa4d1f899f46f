#include "model/families/families.hpp"

namespace lockstep::families {
namespace {

Architecture like_olmo(const char* family, const Config& config) {
  Architecture model = like_llama(family, config, {.epsilon = 1e-5, .padding_token = 1});
  for (BlockSpec& block : model.blocks) read_attention_bias(config, block.attention());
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
  Architecture model = like_olmo("Olmo2", config);
  for (BlockSpec& block : model.blocks) {
    block.norm_place = NormPlace::on_branch;
    block.mixer_norm = "post_attention_layernorm";
    block.feed_forward_norm = "post_feedforward_layernorm";
    block.attention().query_norm = "self_attn.q_norm";
    block.attention().key_norm = "self_attn.k_norm";
  }
  return model;
}

}  // namespace lockstep::families
