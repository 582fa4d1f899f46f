#include "model/families/families.hpp"

namespace lockstep::families {

Architecture gpt2(const Config& config) {
  config.only("add_cross_attention", "false");
  Architecture model{"GPT2", "LMHeadModel"};
  model.names = {.base = "transformer.",
                 .tokens = "wte",
                 .positions = "wpe",
                 .blocks = "h.",
                 .attention_norm = "ln_1",
                 .query_key_value = {"attn.c_attn"},
                 .attention_output = "attn.c_proj",
                 .feed_forward_norm = "ln_2",
                 .up = {"mlp.c_fc"},
                 .down = "mlp.c_proj",
                 .final_norm = "ln_f"};
  model.ignored_names = {"*.attn.bias", "*.attn.masked_bias"};
  model.stores_inputs_first = true;

  model.vocabulary = config.size("vocab_size", 50257);
  model.hidden = config.size("n_embd");
  model.intermediate = config.size("n_inner", 4 * model.hidden);
  model.blocks = read_blocks(config, "n_layer");
  model.max_positions = config.size("n_positions", 1024);
  model.heads = read_plain_heads(config, model.hidden, "n_head");
  model.norm = NormKind::layer;
  model.epsilon = config.positive("layer_norm_epsilon", 1e-5);
  model.activation = read_activation(config, "activation_function", "gelu_new");
  model.biases = {true, true, true};
  const double residual = config.fraction("resid_pdrop", 0.1);
  model.dropout = {config.fraction("embd_pdrop", 0.1), config.fraction("attn_pdrop", 0.1), residual,
                   residual};
  model.is_tied = config.flag("tie_word_embeddings", true);
  model.deviation = config.positive("initializer_range", 0.02);
  model.output_deviation_factor = 1 / std::sqrt(2 * model.blocks);

  const double factor =
      config.flag("scale_attn_weights", true) ? 1 : std::sqrt(model.heads.head_size);
  const bool by_depth = config.flag("scale_attn_by_inverse_layer_idx", false);
  model.attention = [=](Index block) {
    return BlockAttention{.score_factor =
                              by_depth ? factor / static_cast<double>(block + 1) : factor};
  };
  return model;
}

}  // namespace lockstep::families
