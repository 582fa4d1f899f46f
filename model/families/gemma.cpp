#include <nlohmann/json.hpp>

#include <cmath>

#include "model/families/families.hpp"

namespace lockstep::families {
namespace {

/// Configs of Gemma 3 leave out whatever has the default value.
Config with_gemma_defaults(const Config& config) {
  return config.with_defaults(
      R"({"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
      "num_attention_heads": 8, "query_pre_attn_scalar": 256})");
}

void read_score_factor(const Config& config, Architecture& model) {
  config.only("use_bidirectional_attention", "false");
  for (BlockSpec& block : model.blocks) {
    AttentionSpec& attention = block.attention();
    attention.score_factor = std::sqrt(static_cast<double>(attention.shape.head_size) /
                                       config.positive("query_pre_attn_scalar"));
  }
}

}  // namespace

// transformers reads `hidden_activation` here, and never `hidden_act`.
Architecture like_gemma(const std::string& family, const Config& given, NormKind norm,
                        const Defaults& defaults) {
  const Config config =
      given
          .with_defaults(R"({"num_key_value_heads": 4, "head_dim": 256, "pad_token_id": 0,
      "tie_word_embeddings": true, "max_position_embeddings": 131072})")
          .with({{"hidden_act", nullptr}});
  Architecture model = like_llama(family, config, defaults);
  model.norm.kind = norm;
  model.embedding_factor = std::sqrt(model.hidden);
  model.logit_cap = config.positive("final_logit_softcapping", 0);
  for (BlockSpec& block : model.blocks) {
    read_attention_bias(config, block.attention());
    block.mlp().nonlinearity = {read_activation(config, "hidden_activation", "gelu_pytorch_tanh"),
                                true};
    block.norm = model.norm;
    block.norm_place = NormPlace::around;
    block.mixer_second_norm = "post_attention_layernorm";
    block.feed_forward_norm = "pre_feedforward_layernorm";
    block.feed_forward_second_norm = "post_feedforward_layernorm";
  }
  return model;
}

Architecture gemma2(const Config& given) {
  const Config config = with_gemma_defaults(given).with_defaults(R"({"vocab_size": 256000,
      "max_position_embeddings": 8192, "final_logit_softcapping": 30, "attn_logit_softcapping": 50})");
  Architecture model = like_gemma("Gemma2", config, NormKind::rms_adding_one, {});
  read_score_factor(config, model);
  read_sliding_layers(config, model, 2, 4096);
  for (BlockSpec& block : model.blocks)
    block.attention().score_cap = config.positive("attn_logit_softcapping", 0);
  return model;
}

// transformers' attention never applies a cap here.
Architecture gemma3_text(const Config& given) {
  const Config config = with_gemma_defaults(given).with_defaults(R"({"vocab_size": 262208})");
  config.only("attn_logit_softcapping", "null");
  Architecture model = like_gemma("Gemma3", config, NormKind::rms_adding_one);
  model.classifier = "TextForSequenceClassification";
  model.headless = "TextModel";
  read_score_factor(config, model);
  const Index period = config.size("sliding_window_pattern", 6);
  read_rotary_by_layer_type(config, model, read_sliding_layers(config, model, period, 4096),
                            config.positive("rope_theta", 1e6),
                            config.positive("rope_local_base_freq", 1e4));
  for (BlockSpec& block : model.blocks) norm_queries_and_keys(block.attention(), true);
  return model;
}

// With a tower, transformers leaves out the cap on logits too.
Architecture gemma3(const Config& config) {
  config.section("text_config").only("final_logit_softcapping", "null");
  Architecture model =
      with_towers(config, gemma3_text, {"vision_tower", "multi_modal_projector"}, true);
  model.file_form.renamings = {{model.names.base, "language_model.model."},
                               {"lm_head.", "language_model.lm_head."}};
  return model;
}

}  // namespace lockstep::families
