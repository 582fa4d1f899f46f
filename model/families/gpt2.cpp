#include "model/families/families.hpp"

namespace lockstep::families {

Architecture gpt2(const Config& config) {
  config.only("add_cross_attention", "false");
  Architecture model{"GPT2", "LMHeadModel"};
  model.names = {.base = "transformer.",
                 .tokens = "wte",
                 .positions = "wpe",
                 .blocks = "h.",
                 .final_norm = "ln_f"};
  model.ignored_names = {"*.attn.bias", "*.attn.masked_bias"};
  model.stores_inputs_first = true;

  model.vocabulary = config.size("vocab_size", 50257);
  model.hidden = config.size("n_embd");
  model.max_positions = config.size("n_positions", 1024);
  model.norm = {NormKind::layer, config.positive("layer_norm_epsilon", 1e-5)};
  model.embedding_dropout = config.fraction("embd_pdrop", 0.1);
  model.is_tied = config.flag("tie_word_embeddings", true);
  model.deviation = config.positive("initializer_range", 0.02);

  const Index blocks = read_blocks(config, "n_layer");
  const AttentionShape shape = read_plain_heads(config, model.hidden, "n_head");
  const double rate = config.fraction("resid_pdrop", 0.1);
  const BlockSpec block{
      .mixer = AttentionSpec{.query_key_value = {"attn.c_attn"},
                             .output = "attn.c_proj",
                             .shape = shape,
                             .has_input_biases = true,
                             .has_output_bias = true,
                             .score_factor = config.flag("scale_attn_weights", true)
                                                 ? 1
                                                 : std::sqrt(shape.head_size),
                             .dropout = config.fraction("attn_pdrop", 0.1)},
      .feed_forward =
          MlpSpec{.up = {"mlp.c_fc"},
                  .down = "mlp.c_proj",
                  .width = config.size("n_inner", 4 * model.hidden),
                  .nonlinearity = {read_activation(config, "activation_function", "gelu_new")},
                  .has_biases = true},
      .norm = model.norm,
      .mixer_norm = "ln_1",
      .feed_forward_norm = "ln_2",
      .mixer_dropout = rate,
      .feed_forward_dropout = rate};
  model.blocks.assign(blocks, block);
  model.output_deviation_factor = 1 / std::sqrt(2 * blocks);
  if (config.flag("scale_attn_by_inverse_layer_idx", false)) {
    for (Index i = 0; i < blocks; ++i)
      model.blocks[i].attention().score_factor /= static_cast<double>(i + 1);
  }
  return model;
}

}  // namespace lockstep::families
