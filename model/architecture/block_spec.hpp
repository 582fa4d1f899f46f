#pragma once

// Names are those of transformers' modules, after the block's own. The defaults are Llama's.

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "model/parts/nonlinearity.hpp"
#include "model/units/block.hpp"

namespace lockstep {

enum class NormKind { rms, rms_adding_one, rms_without_weights, layer, layer_without_weights };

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

  bool norms_values = false;  ///< Each head, without weights.
  std::string sinks = {};
  AttentionShape shape = {};
  bool has_input_biases = false;
  bool has_output_bias = false;
  bool groups_by_key_head = false;
  bool gates_output = false;
  bool values_are_keys = false;
  /// An earlier block, whose keys and values it uses in place of its own.
  std::optional<Index> key_lender = {};
  std::optional<float> clip = {};
  std::optional<std::size_t> rotary = {};  ///< One of the model's `rotaries`.
  double score_factor = 1;                 ///< Besides the usual 1 / sqrt(head size).
  double score_cap = 0;
  AttentionMask mask = {};
  double dropout = 0;  ///< Of the probabilities.
};

/// Gated DeltaNet.
struct DeltaNetSpec {
  DeltaShape shape = {};
  Index taps = 4;
  bool groups_by_key_head = false;
};

/// A dense feed-forward network.
struct MlpSpec {
  std::vector<std::string> up = {"mlp.gate_proj", "mlp.up_proj"};
  std::string down = "mlp.down_proj";

  Index width = 0;  ///< Of what `down` reads.
  Nonlinearity nonlinearity = {};
  bool has_biases = false;
};

/// A mixture of experts.
struct MixtureSpec {
  std::string router = "mlp.gate";
  std::string experts = "mlp.experts";
  Index count = 0;
  Index chosen = 0;
  Index width = 0;
  bool renormalises = true;
  Nonlinearity nonlinearity = {};
  bool has_biases = false;  ///< In the router and in the experts.
  bool stores_inputs_first = false;
  Index shared_width = 0;  ///< Of a gated expert that all tokens get.
};

/// One block, by its parts. Each kind of part has a `sublayer` function in block_maker.cpp.
struct BlockSpec {
  std::variant<AttentionSpec, DeltaNetSpec> mixer = {};
  std::variant<MlpSpec, MixtureSpec> feed_forward = {};

  NormSpec norm = {};  ///< For all norms of the block.
  NormPlace norm_place = NormPlace::before;
  std::string mixer_norm = "input_layernorm";
  std::string feed_forward_norm = "post_attention_layernorm";
  std::string mixer_second_norm = {}, feed_forward_second_norm = {};  ///< For norms `around`.
  bool is_parallel = false;  ///< The mixer and the feed-forward both read the block's input.
  double branch_factor = 1;
  /// Gemma 4's, which work beside the dense network and have norms of their own.
  std::optional<MixtureSpec> experts_beside = {};
  std::string output_factor = {};  ///< A stored number.
  double mixer_dropout = 0;
  double feed_forward_dropout = 0;

  AttentionSpec& attention() { return std::get<AttentionSpec>(mixer); }
  MlpSpec& mlp() { return std::get<MlpSpec>(feed_forward); }
};

}  // namespace lockstep
