#include <nlohmann/json.hpp>

#include "model/families/families.hpp"

namespace lockstep::families {

Architecture gpt_neox(const Config& config) {
  Architecture model{"GPTNeoX"};
  model.names = {.base = "gpt_neox.", .tokens = "embed_in", .final_norm = "final_layer_norm"};
  model.file_form.renamings = {{"lm_head.", "embed_out."}};
  model.ignored_names.insert(model.ignored_names.end(),
                             {"*.attention.bias", "*.attention.masked_bias"});
  model.vocabulary = config.size("vocab_size", 50432);
  model.hidden = config.size("hidden_size");
  model.max_positions = config.size("max_position_embeddings", 2048);
  model.norm = {NormKind::layer, config.positive("layer_norm_eps", 1e-5)};
  model.is_tied = config.flag("tie_word_embeddings", false);
  model.deviation = config.positive("initializer_range", 0.02);
  const double rate = model.embedding_dropout = config.fraction("hidden_dropout", 0);

  const AttentionShape shape = read_plain_heads(config, model.hidden, "num_attention_heads");
  // transformers reads these two older fields here, and not the usual ones.
  const Config rotation =
      config.with({{"rope_theta", config.positive("rotary_emb_base", 10000)},
                   {"partial_rotary_factor", config.positive("rotary_pct", 0.25)}});
  model.rotaries.emplace_back(rotation, shape.head_size, model.max_positions,
                              Rotary::Dialect::partial);

  const bool has_biases = config.flag("attention_bias", true);
  const BlockSpec block{
      .mixer = AttentionSpec{.query_key_value = {"attention.query_key_value"},
                             .output = "attention.dense",
                             .shape = shape,
                             .has_input_biases = has_biases,
                             .has_output_bias = has_biases,
                             .groups_by_key_head = true,
                             .rotary = 0,
                             .dropout = config.fraction("attention_dropout", 0)},
      .feed_forward = MlpSpec{.up = {"mlp.dense_h_to_4h"},
                              .down = "mlp.dense_4h_to_h",
                              .width = config.size("intermediate_size"),
                              .nonlinearity = {read_activation(config, "hidden_act", "gelu")},
                              .has_biases = true},
      .norm = model.norm,
      .is_parallel = config.flag("use_parallel_residual", true),
      .mixer_dropout = rate,
      .feed_forward_dropout = rate};
  model.blocks.assign(read_blocks(config, "num_hidden_layers"), block);
  return model;
}

}  // namespace lockstep::families
