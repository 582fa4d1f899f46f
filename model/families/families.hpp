#pragma once

#include <functional>
#include "model/architecture/architecture.hpp"

namespace lockstep::families {

/// Each has a line in the table of families.cpp.
Architecture bert(const Config& config);
Architecture gemma2(const Config& config);
Architecture gemma3(const Config& config);
Architecture gemma3_text(const Config& config);
Architecture gemma4(const Config& config);
Architecture gemma4_text(const Config& config);
Architecture gemma4_unified(const Config& config);
Architecture gemma4_unified_text(const Config& config);
Architecture gpt2(const Config& config);
Architecture gpt_neox(const Config& config);
Architecture gpt_oss(const Config& config);
Architecture granite(const Config& config);
Architecture llama(const Config& config);
Architecture mistral(const Config& config);
Architecture mixtral(const Config& config);
Architecture olmo(const Config& config);
Architecture olmo2(const Config& config);
Architecture olmo3(const Config& config);
Architecture olmoe(const Config& config);
Architecture opt(const Config& config);
Architecture phi3(const Config& config);
Architecture phi3small(const Config& config);
Architecture qwen2(const Config& config);
Architecture qwen3(const Config& config);
Architecture qwen3_5(const Config& config);
Architecture qwen3_5_moe(const Config& config);
Architecture qwen3_5_moe_text(const Config& config);
Architecture qwen3_5_text(const Config& config);
Architecture qwen3_moe(const Config& config);
Architecture qwen3_next(const Config& config);
Architecture roberta(const Config& config);
Architecture smollm3(const Config& config);

/// What transformers assumes where a config is silent. Zeros follow from the other sizes.
struct Defaults {
  Index max_positions = 2048;
  double epsilon = 1e-6;
  Index key_heads = 0;
  Index head_size = 0;
  std::optional<Index> padding_token = {};
  Rotary::Dialect dialect = Rotary::Dialect::usual;
  bool rotates_by_layer_type = false;  ///< The family then reads its rotary tables itself.
};

/// Reads the fields that Llama and its descendants share.
Architecture like_llama(const std::string& family, const Config& config, const Defaults& defaults);

/// Reads the fields that all Gemmas share. The config must have the defaults of their sizes.
Architecture like_gemma(const std::string& family, const Config& config, NormKind norm,
                        const Defaults& defaults = {.rotates_by_layer_type = true});

/// A language model with towers for images or sound, which are carried and not trained.
Architecture with_towers(const Config& config, Architecture (*read_text)(const Config&),
                         const std::vector<std::string>& towers, bool is_tied_by_default);

AttentionShape read_heads(const Config& config, Index hidden, const char* heads_key,
                          const Defaults& defaults = {});
/// For the families in which every head has its own keys, and the heads fill the hidden size.
AttentionShape read_plain_heads(const Config& config, Index hidden, const char* heads_key);
Index read_blocks(const Config& config, const char* key);
Token read_padding_token(const Config& config, Index vocabulary, std::optional<Index> fallback);
Activation read_activation(const Config& config, const char* key, const char* fallback);
void read_attention_bias(const Config& config, AttentionSpec& attention);
/// Those of attention and of the feed-forward, for all blocks.
void read_biases(const Config& config, Architecture& model);
void norm_queries_and_keys(AttentionSpec& attention, bool each_head);

/// By block, whether `layer_types` has `other` and not full attention. If the config lists none,
/// `usual(block)` says.
std::vector<bool> read_layer_types(const Config& config, Index blocks, const std::string& other,
                                   const std::function<bool(Index)>& usual);
/// Gives a window to the blocks that slide, which by default are all but every `period`-th.
std::vector<bool> read_sliding_layers(const Config& config, Architecture& model, Index period,
                                      Index window);
void apply_window(const Config& config, Architecture& model, const std::vector<bool>& slides,
                  Index window);
/// Gives the blocks that slide a rotary table of their own.
void read_rotary_by_layer_type(const Config& config, Architecture& model,
                               const std::vector<bool>& slides, double full_base,
                               double sliding_base);

/// The number of experts, and how many a token chooses. It also reads the balance loss's weight.
MixtureSpec read_experts(const Config& config, Architecture& model, Index width, Index usual_count,
                         Index usual_chosen);
/// Replaces the feed-forward of the blocks that Qwen's fields call sparse.
void place_experts(const Config& config, Architecture& model, const MixtureSpec& experts);

/// `sliding_window`, where null means none; so does a fallback of 0.
AttentionMask read_window(const Config& config, Index fallback);

}  // namespace lockstep::families
