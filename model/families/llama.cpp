#include "model/families/families.hpp"

namespace lockstep::families {

Architecture like_llama(const std::string& family, const Config& config, const Defaults& defaults) {
  config.only("hidden_act", R"("silu")");
  config.only("is_causal", "true");
  Architecture model{family};
  model.vocabulary = config.size("vocab_size");
  model.hidden = config.size("hidden_size");
  model.intermediate = config.size("intermediate_size");
  model.blocks = read_blocks(config, "num_hidden_layers");
  model.max_positions = config.size("max_position_embeddings", defaults.max_positions);
  model.heads = read_heads(config, model.hidden, "num_attention_heads", defaults);
  model.padding_token = read_padding_token(config, model.vocabulary, defaults.padding_token);
  model.rotary.emplace(config, model.heads.head_size, model.max_positions, defaults.dialect);
  model.epsilon = config.positive("rms_norm_eps", defaults.epsilon);
  model.dropout.probabilities = config.fraction("attention_dropout", 0);
  model.is_tied = config.flag("tie_word_embeddings", false);
  model.deviation = config.positive("initializer_range", 0.02);
  return model;
}

Architecture llama(const Config& config) {
  config.only("sliding_window", "null");
  Architecture model = like_llama("Llama", config, {});
  model.biases.query_key_value = model.biases.attention_output =
      config.flag("attention_bias", false);
  model.biases.feed_forward = config.flag("mlp_bias", false);
  return model;
}

}  // namespace lockstep::families
