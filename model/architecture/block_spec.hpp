#pragma once

// Names are those of transformers' modules, after the block's own. The defaults are Llama's.

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "model/units/block.hpp"

namespace lockstep {

enum class NormKind { rms, layer, layer_without_weights };

struct NormSpec {
  NormKind kind = NormKind::rms;
  double epsilon = 0;
};

struct AttentionSpec {
  /// Three layers, or one for all.
  std::vector<std::string> query_key_value = {"self_attn.q_proj", "self_attn.k_proj",
                                              "self_attn.v_proj"};
  std::string output = "self_attn.o_proj";
  std::string query_norm = {}, key_norm = {};  ///< Both or neither.
  bool norms_each_head = false;                ///< Or else those two span all heads.

  AttentionShape shape = {};
  bool has_input_biases = false;
  bool has_output_bias = false;
  bool groups_by_key_head = false;
  std::optional<float> clip = {};
  bool rotates = false;     ///< By the model's `rotary`.
  double score_factor = 1;  ///< Besides the usual 1 / sqrt(head size).
  AttentionMask mask = {};
  double dropout = 0;  ///< Of the probabilities.
};

/// A dense feed-forward network.
struct MlpSpec {
  std::vector<std::string> up = {"mlp.gate_proj", "mlp.up_proj"};
  std::string down = "mlp.down_proj";

  Index width = 0;                            ///< Of what `down` reads.
  std::optional<Activation> activation = {};  ///< None is SwiGLU.
  bool has_biases = false;
};

/// One block, by its parts. Each kind of part has a `sublayer` function in assembly.cpp.
struct BlockSpec {
  std::variant<AttentionSpec> mixer = {};
  std::variant<MlpSpec> feed_forward = {};

  NormSpec norm = {};  ///< For all norms of the block.
  NormPlace norm_place = NormPlace::before;
  std::string mixer_norm = "input_layernorm";
  std::string feed_forward_norm = "post_attention_layernorm";
  double mixer_dropout = 0;
  double feed_forward_dropout = 0;

  AttentionSpec& attention() { return std::get<AttentionSpec>(mixer); }
  MlpSpec& mlp() { return std::get<MlpSpec>(feed_forward); }
};

}  // namespace lockstep
