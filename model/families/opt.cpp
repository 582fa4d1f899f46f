#include "model/families/families.hpp"

namespace lockstep::families {

Architecture opt(const Config& config) {
  config.only("layerdrop", "0");
  Architecture model{"OPT"};
  model.names = {.tokens = "decoder.embed_tokens",
                 .positions = "decoder.embed_positions",
                 .blocks = "decoder.layers.",
                 .attention_norm = "self_attn_layer_norm",
                 .attention_output = "self_attn.out_proj",
                 .feed_forward_norm = "final_layer_norm",
                 .up = {"fc1"},
                 .down = "fc2",
                 .final_norm = "decoder.final_layer_norm"};
  model.ignored_names = {"*decoder.version"};

  model.vocabulary = config.size("vocab_size", 50272);
  model.hidden = config.size("hidden_size");
  model.intermediate = config.size("ffn_dim");
  model.blocks = read_blocks(config, "num_hidden_layers");
  model.max_positions = config.size("max_position_embeddings", 2048);
  model.first_position_row = 2;
  model.heads = read_plain_heads(config, model.hidden, "num_attention_heads");
  model.padding_token = read_padding_token(config, model.vocabulary, 1);
  model.embedding_width = config.size("word_embed_proj_dim", model.hidden);
  if (model.embedding_width != model.hidden) {
    model.names.embedding_projection = "decoder.project_in";
    model.names.head_inner = "decoder.project_out";
  }

  const bool norms_first = config.flag("do_layer_norm_before", true);
  model.norm_place = norms_first ? NormPlace::before : NormPlace::after;
  if (!norms_first || config.flag("_remove_final_layer_norm", false)) model.names.final_norm = "";
  model.norm = config.flag("layer_norm_elementwise_affine", true) ? NormKind::layer
                                                                  : NormKind::layer_without_weights;
  model.epsilon = 1e-5;
  model.activation = read_activation(config, "activation_function", "relu");
  const bool has_biases = config.flag("enable_bias", true);
  model.biases = {has_biases, has_biases, has_biases};
  const double residual = config.fraction("dropout", 0.1);
  model.dropout = {0, config.fraction("attention_dropout", 0), residual, residual};
  model.is_tied = config.flag("tie_word_embeddings", true);
  model.deviation = config.positive("init_std", 0.02);
  return model;
}

}  // namespace lockstep::families
