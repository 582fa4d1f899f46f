#include "model/families/families.hpp"

namespace lockstep::families {
namespace {

Architecture like_olmo(const char* family, const Config& config) {
  Architecture model = like_llama(family, config, {.epsilon = 1e-5, .padding_token = 1});
  model.biases.query_key_value = model.biases.attention_output =
      config.flag("attention_bias", false);
  return model;
}

}  // namespace

Architecture olmo(const Config& config) {
  Architecture model = like_olmo("Olmo", config);
  model.norm = NormKind::layer_without_weights;
  model.epsilon = 1e-5;
  if (config.has("clip_qkv")) model.clip = static_cast<float>(config.positive("clip_qkv"));
  return model;
}

Architecture olmo2(const Config& config) {
  Architecture model = like_olmo("Olmo2", config);
  model.norm_place = NormPlace::on_branch;
  model.names.attention_norm = "post_attention_layernorm";
  model.names.feed_forward_norm = "post_feedforward_layernorm";
  model.names.query_norm = "self_attn.q_norm";
  model.names.key_norm = "self_attn.k_norm";
  return model;
}

}  // namespace lockstep::families
