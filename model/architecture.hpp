#pragma once

#include <functional>
#include <string>

#include "model/block.hpp"
#include "model/model.hpp"
#include "model/parts/self_attention.hpp"

namespace lockstep {

/// Modules as transformers names them, after `base`. A model lacks those that are empty. The
/// defaults are Llama's.
struct ModuleNames {
  std::string base = "model.";  ///< Checkpoints without a head leave it out.
  std::string tokens = "embed_tokens";
  std::string positions = {}, token_types = {}, embedding_norm = {};
  std::string embedding_projection = {};

  std::string blocks = "layers.";
  std::string attention_norm = "input_layernorm";
  /// Three layers, or one for all.
  std::vector<std::string> query_key_value = {"self_attn.q_proj", "self_attn.k_proj",
                                              "self_attn.v_proj"};
  std::string query_norm = {}, key_norm = {};
  std::string attention_output = "self_attn.o_proj";
  std::string feed_forward_norm = "post_attention_layernorm";
  std::vector<std::string> up = {"mlp.gate_proj", "mlp.up_proj"};
  std::string down = "mlp.down_proj";

  std::string final_norm = "norm";
  std::string head_inner = {};
  std::string classifier = "score";  ///< Not under `base`.
};

enum class NormKind { rms, layer, layer_without_weights };

struct Biases {
  bool query_key_value = false;
  bool attention_output = false;
  bool feed_forward = false;
};

struct DropoutRates {
  double embedding = 0;
  double probabilities = 0;
  double attention_output = 0;
  double feed_forward = 0;
  double classifier = 0;
};

/// How attention differs from block to block.
struct BlockAttention {
  AttentionMask mask = {};
  double score_factor = 1;  ///< Besides the usual 1 / sqrt(head size).
};

/// A transformer, described. Each file of `families/` reads one from a `config.json`.
struct Architecture {
  std::string family;  ///< What its classes in transformers start with.
  std::string language_model =
      "ForCausalLM";  ///< The rest of that one's name; an encoder has none.
  ModuleNames names = {};
  std::vector<std::string> ignored_names = {"*rotary_emb.inv_freq"};
  bool may_have_own_code = false;  ///< Its published folders name code that computes the same.

  Index vocabulary = 0;
  Index hidden = 0;
  Index intermediate = 0;
  Index blocks = 0;
  Index max_positions = 0;
  AttentionShape heads = {};

  Index embedding_width = 0;  ///< If there is an `embedding_projection`.
  Token padding_token = -1;
  Index first_position_row = 0;
  Index token_types = 0;
  double embedding_factor = 1;
  std::optional<Rotary> rotary = {};

  NormKind norm = NormKind::rms;
  NormPlace norm_place = NormPlace::before;
  double epsilon = 0;
  bool norms_each_head = false;  ///< Or else `query_norm` and `key_norm` span all heads.
  bool groups_by_key_head = false;
  std::optional<float> clip = {};
  std::function<BlockAttention(Index block)> attention = [](Index /*block*/) {
    return BlockAttention{};
  };
  std::optional<Activation> activation = {};  ///< None is SwiGLU.
  Biases biases = {};
  bool stores_inputs_first = false;
  DropoutRates dropout = {};

  bool is_tied = false;
  double logit_factor = 1;
  std::vector<std::pair<Token, Token>> dummy_tokens = {};  ///< First and last of each stretch.

  double deviation = 0.02;
  double output_deviation_factor = 1;  ///< For the layers that write to the residual stream.

  bool is_encoder() const { return language_model.empty(); }
};

Model assemble(const Architecture& architecture, const ModelChoices& choices);

}  // namespace lockstep
