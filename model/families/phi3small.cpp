#include "model/families/families.hpp"

namespace lockstep::families {
namespace {

/// The usual value if the field is absent, and 0 if it is null.
double number_or_none(const Config& config, const char* key, double usual) {
  return config.number(key, config.names(key) ? 0 : usual);
}

Index read_intermediate(const Config& config, Index hidden) {
  if (!config.has("ff_dim_multiplier")) return config.size("ff_intermediate_size", 14336);
  if (config.has("ff_intermediate_size"))
    config.reject("ff_intermediate_size", "null beside ff_dim_multiplier");
  const Index width =
      config.integer("ff_dim_multiplier", 1, 64) * std::max<Index>(hidden / 3, 1) * 2;
  return config.flag("gegelu_pad_to_256", true) ? round_up(width, 256) : width;
}

AttentionMask read_sparsity(const Config& config, Index heads) {
  const auto count = [&](const char* key, Index usual) {
    return static_cast<std::int32_t>(config.integer(key, 1, 1 << 15, usual));
  };
  AttentionMask mask{.block = count("blocksparse_block_size", 64),
                     .local_blocks = count("blocksparse_num_local_blocks", 16),
                     .stride = count("blocksparse_vert_stride", 8)};
  if (!config.flag("blocksparse_homo_head_pattern", false)) {
    mask.head_step = std::max(1, mask.stride / static_cast<std::int32_t>(heads));
  }
  return mask;
}

// Its `attention_bias` misleads: the model's code never reads it.
AttentionSpec read_sparse_attention(const Config& config, Index hidden) {
  const AttentionShape shape = read_heads(config, hidden, "num_attention_heads", {.key_heads = 8});
  return {
      .query_key_value = {"self_attn.query_key_value"},
      .output = "self_attn.dense",
      .shape = shape,
      .has_input_biases = true,
      .has_output_bias = true,
      .groups_by_key_head = true,
      .rotary = 0,
      .score_factor = config.flag("mup_use_scaling", true)
                          ? config.positive("mup_attn_multiplier", 1) / std::sqrt(shape.head_size)
                          : 1,
      .mask = read_sparsity(config, shape.heads)};
}

}  // namespace

Architecture phi3small(const Config& config) {
  config.only("hidden_act", R"("gegelu")");
  config.only("attention_dropout_prob", "0");
  Architecture model{"Phi3Small"};
  model.may_have_own_code = true;
  model.names.final_norm = "final_layernorm";

  model.vocabulary = config.size("vocab_size");
  model.hidden = config.size("hidden_size");
  model.max_positions = config.size("max_position_embeddings", 8192);
  model.norm = {NormKind::layer, config.positive("layer_norm_epsilon", 1e-5)};
  model.embedding_dropout = config.fraction("embedding_dropout_prob", 0.1);
  model.is_tied = config.flag("tie_word_embeddings", true);
  model.deviation = config.positive("initializer_range", 0.02);

  if (const double factor = number_or_none(config, "mup_embedding_multiplier", 10); factor > 0)
    model.embedding_factor = factor;
  if (const double width = number_or_none(config, "mup_width_multiplier", 8); width != 0)
    model.logit_factor = 1 / width;
  // Only the tokenizer's code lists them.
  model.dummy_tokens = {{100256, 100256}, {100258, 100260}, {100264, 100265}, {100267, 100351}};

  const AttentionSpec attention = read_sparse_attention(config, model.hidden);
  model.rotaries = {Rotary::of_phi3_small(config, attention.shape.head_size, model.max_positions)};
  const double limit = number_or_none(config, "gegelu_limit", 20);
  const BlockSpec block{
      .mixer = attention,
      .feed_forward =
          MlpSpec{.up = {"mlp.up_proj"},
                  .width = read_intermediate(config, model.hidden),
                  .nonlinearity = {Activation{Activation::gegelu,
                                              limit > 0 ? static_cast<float>(limit) : INFINITY}},
                  .has_biases = true},
      .norm = model.norm,
      .feed_forward_dropout = config.fraction("ffn_dropout_prob", 0.1)};
  const Index blocks = read_blocks(config, "num_hidden_layers");
  model.blocks.assign(blocks, block);
  const char* dense_key = "dense_attention_every_n_layers";
  const Index dense_every = config.integer(dense_key, 0, 4096, config.names(dense_key) ? 0 : 2);
  for (Index number = dense_every; dense_every > 0 && number <= blocks; number += dense_every) {
    model.blocks[number - 1].attention().mask = {};
  }
  return model;
}

}  // namespace lockstep::families
