#include "model/families/families.hpp"

namespace lockstep::families {

namespace {

Architecture like_bert(const Config& config, Index fewest_types) {
  config.only("is_decoder", "false");
  config.only("add_cross_attention", "false");
  config.only("position_embedding_type", R"("absolute")");
  Architecture model{"Bert", ""};
  model.names = {.base = "bert.",
                 .tokens = "embeddings.word_embeddings",
                 .positions = "embeddings.position_embeddings",
                 .token_types = "embeddings.token_type_embeddings",
                 .embedding_norm = "embeddings.LayerNorm",
                 .blocks = "encoder.layer.",
                 .final_norm = "",
                 .head_inner = "pooler.dense",
                 .classifier = "classifier"};
  model.ignored_names = {"cls.*", "*embeddings.position_ids"};

  model.vocabulary = config.size("vocab_size", 30522);
  model.hidden = config.size("hidden_size");
  model.max_positions = config.size("max_position_embeddings", 512);
  model.token_types = config.integer("type_vocab_size", fewest_types, 1 << 16, 2);
  model.padding_token = read_padding_token(config, model.vocabulary, 0);
  model.norm = {NormKind::layer, config.positive("layer_norm_eps", 1e-12)};
  const double rate = model.embedding_dropout = config.fraction("hidden_dropout_prob", 0.1);
  model.classifier_dropout = config.fraction("classifier_dropout", rate);
  model.deviation = config.positive("initializer_range", 0.02);

  const BlockSpec block{
      .mixer = AttentionSpec{.query_key_value = {"attention.self.query", "attention.self.key",
                                                 "attention.self.value"},
                             .output = "attention.output.dense",
                             .shape = read_plain_heads(config, model.hidden, "num_attention_heads"),
                             .has_input_biases = true,
                             .has_output_bias = true,
                             .mask = {.is_causal = false},
                             .dropout = config.fraction("attention_probs_dropout_prob", 0.1)},
      .feed_forward = MlpSpec{.up = {"intermediate.dense"},
                              .down = "output.dense",
                              .width = config.size("intermediate_size"),
                              .nonlinearity = {read_activation(config, "hidden_act", "gelu")},
                              .has_biases = true},
      .norm = model.norm,
      .norm_place = NormPlace::after,
      .mixer_norm = "attention.output.LayerNorm",
      .feed_forward_norm = "output.LayerNorm",
      .mixer_dropout = rate,
      .feed_forward_dropout = rate};
  model.blocks.assign(read_blocks(config, "num_hidden_layers"), block);
  return model;
}

}  // namespace

Architecture bert(const Config& config) { return like_bert(config, 2); }

Architecture roberta(const Config& given) {
  const Config config = given.with_defaults(R"({"vocab_size": 50265, "pad_token_id": 1})");
  Architecture model = like_bert(config, 1);
  model.family = "Roberta";
  model.names.base = "roberta.";
  model.names.head_inner = "";
  model.names.classifier_inner = "classifier.dense";
  model.names.classifier = "classifier.out_proj";
  model.ignored_names = {"lm_head.*", "*pooler.*", "*embeddings.position_ids"};
  model.tells_texts_apart = false;
  model.padding_has_no_position = true;
  model.first_position_row = config.integer("pad_token_id", 0, model.max_positions - 2) + 1;
  model.max_positions -= model.first_position_row;
  return model;
}

}  // namespace lockstep::families
