#include "model/families/families.hpp"

namespace lockstep::families {

Architecture like_llama(const std::string& family, const Config& config, const Defaults& defaults) {
  config.only("hidden_act", R"("silu")");
  config.only("is_causal", "true");
  Architecture model{family};
  model.vocabulary = config.size("vocab_size");
  model.hidden = config.size("hidden_size");
  model.max_positions = config.size("max_position_embeddings", defaults.max_positions);
  model.padding_token = read_padding_token(config, model.vocabulary, defaults.padding_token);
  model.norm.epsilon = config.positive("rms_norm_eps", defaults.epsilon);
  model.is_tied = config.flag("tie_word_embeddings", false);
  model.deviation = config.positive("initializer_range", 0.02);

  const MlpSpec mlp{.width = config.size("intermediate_size")};
  const Index blocks = read_blocks(config, "num_hidden_layers");
  const AttentionSpec attention{
      .shape = read_heads(config, model.hidden, "num_attention_heads", defaults),
      .rotary = 0,
      .dropout = config.fraction("attention_dropout", 0)};
  model.blocks.assign(blocks, {attention, mlp, model.norm});
  if (!defaults.rotates_by_layer_type)
    model.rotaries.emplace_back(config, attention.shape.head_size, model.max_positions,
                                defaults.dialect);
  return model;
}

Architecture llama(const Config& config) {
  config.only("sliding_window", "null");
  Architecture model = like_llama("Llama", config, {});
  read_biases(config, model);
  return model;
}

}  // namespace lockstep::families
