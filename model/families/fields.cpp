// Fields of config.json that several families have.
#include <fmt/core.h>

#include <algorithm>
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

void read_biases(const Config& config, Architecture& model) {
  for (BlockSpec& block : model.blocks) {
    read_attention_bias(config, block.attention());
    block.mlp().has_biases = config.flag("mlp_bias", false);
  }
}

void norm_queries_and_keys(AttentionSpec& attention, bool each_head) {
  attention.query_norm = "self_attn.q_norm";
  attention.key_norm = "self_attn.k_norm";
  attention.norms_each_head = each_head;
}

std::vector<bool> read_layer_types(const Config& config, Index blocks, const std::string& other,
                                   const std::function<bool(Index)>& usual) {
  const std::vector<std::string> types = config.texts("layer_types");
  const auto is_known = [&](const std::string& type) {
    return type == "full_attention" || type == other;
  };
  if (!types.empty() && (std::ssize(types) != blocks || !std::ranges::all_of(types, is_known))) {
    config.reject("layer_types",
                  fmt::format("full_attention or {} for each of the {} layers", other, blocks));
  }
  std::vector<bool> is_other(blocks);
  for (Index i = 0; i < blocks; ++i) is_other[i] = types.empty() ? usual(i) : types[i] == other;
  return is_other;
}

void apply_window(const Config& config, Architecture& model, const std::vector<bool>& slides,
                  Index window) {
  for (std::size_t i = 0; i < slides.size(); ++i) {
    if (!slides[i]) continue;
    const AttentionMask mask = model.blocks[i].attention().mask = read_window(config, window);
    if (mask.window == 0) config.reject("sliding_window", "a window for the layers that slide");
  }
}

std::vector<bool> read_sliding_layers(const Config& config, Architecture& model, Index period,
                                      Index window) {
  std::vector<bool> slides =
      read_layer_types(config, std::ssize(model.blocks), "sliding_attention",
                       [&](Index block) { return (block + 1) % period != 0; });
  apply_window(config, model, slides, window);
  return slides;
}

void read_rotary_by_layer_type(const Config& config, Architecture& model,
                               const std::vector<bool>& slides, double full_base,
                               double sliding_base) {
  for (const bool of_sliding : {false, true}) {
    const auto first = std::find(slides.begin(), slides.end(), of_sliding);
    if (first == slides.end()) continue;
    const Index head_size = model.blocks[first - slides.begin()].attention().shape.head_size;
    for (std::size_t i = 0; i < slides.size(); ++i) {
      if (slides[i] != of_sliding) continue;
      AttentionSpec& attention = model.blocks[i].attention();
      attention.rotary = model.rotaries.size();
      if (attention.shape.head_size != head_size)
        config.reject("per_layer_config", "one head_dim for all layers of a type");
    }
    model.rotaries.push_back(Rotary::of_layer_type(
        config, of_sliding ? "sliding_attention" : "full_attention",
        of_sliding ? sliding_base : full_base, head_size, model.max_positions));
  }
}

MixtureSpec read_experts(const Config& config, Architecture& model, Index width, Index usual_count,
                         Index usual_chosen) {
  constexpr Index most_experts = 4096;
  // transformers takes either name.
  const Index count =
      config.integer("num_experts", 1, most_experts,
                     config.integer("num_local_experts", 1, most_experts, usual_count));
  const char* chosen_key = config.names("top_k_experts") ? "top_k_experts" : "num_experts_per_tok";
  const Index chosen = config.size(chosen_key, usual_chosen);
  if (chosen > count) config.reject(chosen_key, fmt::format("at most the {} experts", count));
  if (config.flag("output_router_logits", false)) {
    model.balance_weight = config.number("router_aux_loss_coef", 0.001);
    if (model.balance_weight < 0) config.reject("router_aux_loss_coef", "at least 0");
  }
  return {.count = count, .chosen = chosen, .width = width};
}

void place_experts(const Config& config, Architecture& model, const MixtureSpec& experts) {
  const std::vector<Index> dense = config.integers("mlp_only_layers");
  const Index step = config.size("decoder_sparse_step", 1);
  for (Index i = 0; i < std::ssize(model.blocks); ++i) {
    if (std::ranges::count(dense, i) == 0 && (i + 1) % step == 0)
      model.blocks[i].feed_forward = experts;
  }
}

Architecture with_towers(const Config& config, Architecture (*read_text)(const Config&),
                         const std::vector<std::string>& towers, bool is_tied_by_default) {
  Architecture model = read_text(config.section("text_config"));
  model.language_model = "ForConditionalGeneration";
  model.classifier = "ForSequenceClassification";
  model.headless = "Model";
  model.names.base = "model.language_model.";
  model.file_form.renamings.clear();
  for (const std::string& tower : towers) {
    model.file_form.carried.insert(model.file_form.carried.end(),
                                   {tower + ".*", "model." + tower + ".*"});
  }
  model.is_tied = config.flag("tie_word_embeddings", is_tied_by_default);
  return model;
}

}  // namespace lockstep::families
