#include <nlohmann/json.hpp>

#include "model/families/families.hpp"

namespace lockstep::families {

// transformers reads neither `swiglu_limit` nor `hidden_act`.
Architecture gpt_oss(const Config& given) {
  Config config = given.with_defaults(R"({"rope_theta": 150000, "attention_bias": true})")
                      .with({{"hidden_act", nullptr}});
  config.only("swiglu_limit", "7");
  if (!config.has("rope_parameters")) {
    config = config.with({{"rope_parameters",
                           {{"rope_type", "yarn"},
                            {"factor", 32},
                            {"truncate", false},
                            {"original_max_position_embeddings", 4096}}}});
  }
  Architecture model =
      like_llama("GptOss", config,
                 {.max_positions = 131072, .epsilon = 1e-5, .key_heads = 8, .head_size = 64});
  model.may_be_mxfp4 = true;
  read_sliding_layers(config, model, 2, 128);

  MixtureSpec experts = read_experts(config, model, model.blocks.front().mlp().width, 128, 4);
  experts.router = "mlp.router";
  experts.nonlinearity = {Activation{Activation::gegelu, 7}};
  experts.has_biases = experts.stores_inputs_first = true;
  for (BlockSpec& block : model.blocks) {
    read_attention_bias(config, block.attention());
    block.attention().sinks = "self_attn.sinks";
    block.feed_forward = experts;
  }
  return model;
}

}  // namespace lockstep::families
