#include "model/families/families.hpp"

namespace lockstep::families {

Architecture bert(const Config& config) {
  config.only("is_decoder", "false");
  config.only("add_cross_attention", "false");
  config.only("position_embedding_type", R"("absolute")");
  Architecture model{"Bert", ""};
  model.names = {
      .base = "bert.",
      .tokens = "embeddings.word_embeddings",
      .positions = "embeddings.position_embeddings",
      .token_types = "embeddings.token_type_embeddings",
      .embedding_norm = "embeddings.LayerNorm",
      .blocks = "encoder.layer.",
      .attention_norm = "attention.output.LayerNorm",
      .query_key_value = {"attention.self.query", "attention.self.key", "attention.self.value"},
      .attention_output = "attention.output.dense",
      .feed_forward_norm = "output.LayerNorm",
      .up = {"intermediate.dense"},
      .down = "output.dense",
      .final_norm = "",
      .head_inner = "pooler.dense",
      .classifier = "classifier"};
  model.ignored_names = {"cls.*", "*embeddings.position_ids"};

  model.vocabulary = config.size("vocab_size", 30522);
  model.hidden = config.size("hidden_size");
  model.intermediate = config.size("intermediate_size");
  model.blocks = read_blocks(config, "num_hidden_layers");
  model.max_positions = config.size("max_position_embeddings", 512);
  model.token_types = config.integer("type_vocab_size", 2, 1 << 16, 2);
  model.heads = read_plain_heads(config, model.hidden, "num_attention_heads");
  model.attention = [](Index /*block*/) { return BlockAttention{{.is_causal = false}}; };
  model.padding_token = read_padding_token(config, model.vocabulary, 0);
  model.norm = NormKind::layer;
  model.norm_place = NormPlace::after;
  model.epsilon = config.positive("layer_norm_eps", 1e-12);
  model.activation = read_activation(config, "hidden_act", "gelu");
  model.biases = {true, true, true};
  const double rate = config.fraction("hidden_dropout_prob", 0.1);
  model.dropout = {rate, config.fraction("attention_probs_dropout_prob", 0.1), rate, rate,
                   config.fraction("classifier_dropout", rate)};
  model.deviation = config.positive("initializer_range", 0.02);
  return model;
}

}  // namespace lockstep::families
