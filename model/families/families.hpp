#pragma once

#include "model/architecture/architecture.hpp"

namespace lockstep::families {

/// Each has a line in the table of families.cpp.
Architecture bert(const Config& config);
Architecture gpt2(const Config& config);
Architecture llama(const Config& config);
Architecture mistral(const Config& config);
Architecture olmo(const Config& config);
Architecture olmo2(const Config& config);
Architecture opt(const Config& config);
Architecture phi3(const Config& config);
Architecture phi3small(const Config& config);
Architecture qwen2(const Config& config);
Architecture qwen3(const Config& config);

/// What transformers assumes where a config is silent. Zeros follow from the other sizes.
struct Defaults {
  Index max_positions = 2048;
  double epsilon = 1e-6;
  Index key_heads = 0;
  Index head_size = 0;
  std::optional<Index> padding_token = {};
  Rotary::Dialect dialect = Rotary::Dialect::usual;
};

/// Reads the fields that Llama and its descendants share.
Architecture like_llama(const std::string& family, const Config& config, const Defaults& defaults);

AttentionShape read_heads(const Config& config, Index hidden, const char* heads_key,
                          const Defaults& defaults = {});
/// For the families in which every head has its own keys, and the heads fill the hidden size.
AttentionShape read_plain_heads(const Config& config, Index hidden, const char* heads_key);
Index read_blocks(const Config& config, const char* key);
Token read_padding_token(const Config& config, Index vocabulary, std::optional<Index> fallback);
Activation read_activation(const Config& config, const char* key, const char* fallback);
void read_attention_bias(const Config& config, AttentionSpec& attention);
/// `sliding_window`, where null means none; so does a fallback of 0.
AttentionMask read_window(const Config& config, Index fallback);

}  // namespace lockstep::families
