#include "model/llama.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "model/core/errors.hpp"
#include "model/decoder_block.hpp"
#include "model/embedding.hpp"
#include "model/token_head.hpp"

namespace lockstep {
namespace {

void refuse_variants(const Config& config) {
  config.only("architectures", nlohmann::json::array({"LlamaForCausalLM"}));
  config.only("hidden_act", "silu");
  config.only("attention_bias", false);
  config.only("mlp_bias", false);
  config.only("attention_dropout", 0);
  config.only("sliding_window", nullptr);
  config.only("is_causal", true);
}

DecoderShape read_shape(const Config& config) {
  DecoderShape shape{.hidden = config.size("hidden_size"),
                     .intermediate = config.size("intermediate_size"),
                     .heads = config.size("num_attention_heads")};
  shape.key_heads = config.size("num_key_value_heads", shape.heads);
  shape.head_size = config.size("head_dim", shape.hidden / shape.heads);
  if (shape.heads % shape.key_heads != 0) {
    config.reject("num_key_value_heads", fmt::format("a divisor of the {} heads", shape.heads));
  }
  if (shape.head_size % 2 != 0 || shape.head_size < 2 || shape.head_size > max_head_size) {
    throw InputError(fmt::format("head_dim: expected an even head size up to {}, found {}",
                                 max_head_size, shape.head_size));
  }
  return shape;
}

/// PyTorch counts a negative index from the end, and early conversions wrote -1.
Token read_padding_token(const Config& config, Index vocabulary) {
  if (!config.has("pad_token_id")) return -1;
  const Index token = config.integer("pad_token_id", -vocabulary, vocabulary - 1);
  return static_cast<Token>((token + vocabulary) % vocabulary);
}

}  // namespace

Model build_llama(const Config& config) {
  refuse_variants(config);
  const DecoderShape shape = read_shape(config);
  const Index hidden = shape.hidden;
  const Index vocabulary = config.size("vocab_size");
  const Index max_positions = config.size("max_position_embeddings", 2048);
  const Index blocks = config.integer("num_hidden_layers", 1, 4096);
  const bool tied = config.flag("tie_word_embeddings", false);
  const auto epsilon = static_cast<float>(config.positive("rms_norm_eps", 1e-6));
  const auto deviation = static_cast<float>(config.positive("initializer_range", 0.02));
  const Token padding_token = read_padding_token(config, vocabulary);

  Model model{hidden, vocabulary, max_positions, Rotary(config, shape.head_size, max_positions)};
  model.ignored_names = {"*rotary_emb.inv_freq"};
  const auto linear = [&](const std::string& name, Index outputs, Index inputs) {
    return Linear{
        model.add_tensor({name + ".weight", {outputs, inputs}, true, {0, deviation}, ""})};
  };
  const auto norm = [&](const std::string& name) {
    return RmsNorm{model.add_tensor({name + ".weight", {hidden}, false, {1, 0}, ""}), epsilon};
  };

  const GroupId embedding_group = model.add_group();
  const TensorId embedding = model.add_tensor({.name = "model.embed_tokens.weight",
                                               .shape = {vocabulary, hidden},
                                               .initializer = {0, deviation, padding_token},
                                               .tied_name = tied ? "lm_head.weight" : ""});
  model.layers.push_back(std::make_unique<Embedding>(embedding_group, embedding, padding_token));

  for (Index block = 0; block < blocks; ++block) {
    const GroupId group = model.add_group();
    const std::string at = fmt::format("model.layers.{}.", block);
    const DecoderParts parts{.attention_norm = norm(at + "input_layernorm"),
                             .query = linear(at + "self_attn.q_proj", shape.query_width(), hidden),
                             .key = linear(at + "self_attn.k_proj", shape.key_width(), hidden),
                             .value = linear(at + "self_attn.v_proj", shape.key_width(), hidden),
                             .output = linear(at + "self_attn.o_proj", hidden, shape.query_width()),
                             .mlp_norm = norm(at + "post_attention_layernorm"),
                             .gate = linear(at + "mlp.gate_proj", shape.intermediate, hidden),
                             .up = linear(at + "mlp.up_proj", shape.intermediate, hidden),
                             .down = linear(at + "mlp.down_proj", hidden, shape.intermediate)};
    model.layers.push_back(std::make_unique<DecoderBlock>(group, shape, parts));
  }

  std::vector<GroupId> head_groups{model.add_group()};
  const RmsNorm final_norm = norm("model.norm");
  const Linear projection = tied ? Linear{embedding} : linear("lm_head", vocabulary, hidden);
  if (tied) head_groups.push_back(embedding_group);
  model.head = std::make_unique<TokenHead>(head_groups, final_norm, projection, hidden, vocabulary);
  return model;
}

}  // namespace lockstep
