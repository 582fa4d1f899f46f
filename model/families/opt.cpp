#include "model/families/families.hpp"

namespace lockstep::families {

Architecture opt(const Config& config) {
  config.only("layerdrop", "0");
  Architecture model{"OPT"};
  model.names = {.tokens = "decoder.embed_tokens",
                 .positions = "decoder.embed_positions",
                 .blocks = "decoder.layers.",
                 .final_norm = "decoder.final_layer_norm"};
  model.ignored_names = {"*decoder.version"};

  model.vocabulary = config.size("vocab_size", 50272);
  model.hidden = config.size("hidden_size");
  model.max_positions = config.size("max_position_embeddings", 2048);
  model.first_position_row = 2;
  model.padding_token = read_padding_token(config, model.vocabulary, 1);
  model.embedding_width = config.size("word_embed_proj_dim", model.hidden);
  if (model.embedding_width != model.hidden) {
    model.names.embedding_projection = "decoder.project_in";
    model.names.head_inner = "decoder.project_out";
  }

  const bool norms_first = config.flag("do_layer_norm_before", true);
  if (!norms_first || config.flag("_remove_final_layer_norm", false)) model.names.final_norm = "";
  const bool norms_have_weights = config.flag("layer_norm_elementwise_affine", true);
  model.norm = {norms_have_weights ? NormKind::layer : NormKind::layer_without_weights, 1e-5};
  model.is_tied = config.flag("tie_word_embeddings", true);
  model.deviation = config.positive("init_std", 0.02);

  const bool has_biases = config.flag("enable_bias", true);
  const double rate = config.fraction("dropout", 0.1);
  const BlockSpec block{
      .mixer = AttentionSpec{.output = "self_attn.out_proj",
                             .shape = read_plain_heads(config, model.hidden, "num_attention_heads"),
                             .has_input_biases = has_biases,
                             .has_output_bias = has_biases,
                             .dropout = config.fraction("attention_dropout", 0)},
      .feed_forward =
          MlpSpec{.up = {"fc1"},
                  .down = "fc2",
                  .width = config.size("ffn_dim"),
                  .nonlinearity = {read_activation(config, "activation_function", "relu")},
                  .has_biases = has_biases},
      .norm = model.norm,
      .norm_place = norms_first ? NormPlace::before : NormPlace::after,
      .mixer_norm = "self_attn_layer_norm",
      .feed_forward_norm = "final_layer_norm",
      .mixer_dropout = rate,
      .feed_forward_dropout = rate};
  model.blocks.assign(read_blocks(config, "num_hidden_layers"), block);
  return model;
}

}  // namespace lockstep::families
