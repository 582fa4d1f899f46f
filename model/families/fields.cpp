// Fields of config.json that several families have.
#include <fmt/core.h>

#include "model/core/errors.hpp"
#include "model/families/families.hpp"

namespace lockstep::families {

AttentionShape read_heads(const Config& config, Index hidden, const char* heads_key,
                          const Defaults& defaults) {
  const char* key_heads_key = "num_key_value_heads";
  AttentionShape shape{config.size(heads_key)};
  const bool assumes_key_heads = defaults.key_heads > 0 && !config.names(key_heads_key);
  shape.key_heads =
      config.size(key_heads_key, assumes_key_heads ? defaults.key_heads : shape.heads);
  shape.head_size =
      config.size("head_dim", defaults.head_size > 0 ? defaults.head_size : hidden / shape.heads);
  if (shape.heads % shape.key_heads != 0) {
    config.reject(key_heads_key, fmt::format("a divisor of the {} heads", shape.heads));
  }
  if (shape.head_size % 2 != 0 || shape.head_size < 2 || shape.head_size > max_head_size) {
    throw InputError(fmt::format("head_dim: expected an even head size up to {}, found {}",
                                 max_head_size, shape.head_size));
  }
  return shape;
}

AttentionShape read_plain_heads(const Config& config, Index hidden, const char* heads_key) {
  const Index heads = config.size(heads_key);
  if (hidden % heads != 0 || hidden / heads > max_head_size) {
    config.reject(heads_key,
                  fmt::format("a divisor of the hidden size {} that leaves heads of up to {}",
                              hidden, max_head_size));
  }
  return {heads, heads, hidden / heads};
}

Index read_blocks(const Config& config, const char* key) { return config.integer(key, 1, 4096); }

// PyTorch counts a negative index from the end, and early conversions wrote -1.
Token read_padding_token(const Config& config, Index vocabulary, std::optional<Index> fallback) {
  const char* key = "pad_token_id";
  if (config.names(key) ? !config.has(key) : fallback.value_or(vocabulary) >= vocabulary) return -1;
  const Index token = config.integer(key, -vocabulary, vocabulary - 1, fallback);
  return static_cast<Token>((token + vocabulary) % vocabulary);
}

Activation read_activation(const Config& config, const char* key, const char* fallback) {
  const std::string name = config.text(key, fallback);
  if (name == "gelu") return {Activation::gelu};
  if (name == "gelu_new" || name == "gelu_pytorch_tanh") return {Activation::gelu_tanh};
  if (name == "relu") return {Activation::relu};
  config.reject(key, "gelu, gelu_new, gelu_pytorch_tanh or relu");
}

void read_attention_bias(const Config& config, AttentionSpec& attention) {
  attention.has_input_biases = attention.has_output_bias = config.flag("attention_bias", false);
}

AttentionMask read_window(const Config& config, Index fallback) {
  const char* key = "sliding_window";
  return {.window = static_cast<std::int32_t>(config.size(key, config.names(key) ? 0 : fallback))};
}

}  // namespace lockstep::families
