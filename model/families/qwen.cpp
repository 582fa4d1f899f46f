#include "model/families/families.hpp"

namespace lockstep::families {
namespace {

Architecture like_qwen(const char* family, const Config& config, Index head_size) {
  Architecture model =
      like_llama(family, config, {.max_positions = 32768, .key_heads = 32, .head_size = head_size});
  const AttentionMask window =
      config.flag("use_sliding_window", false) ? read_window(config, 4096) : AttentionMask{};
  const Index first_sliding = config.integer("max_window_layers", 0, 1 << 24, 28);
  const std::vector<std::string> types = config.texts("layer_types");
  const auto is_known = [&](const std::string& type) {
    return type == "full_attention" || (type == "sliding_attention" && window.window > 0);
  };
  if (!types.empty() &&
      (types.size() != model.blocks.size() || !std::ranges::all_of(types, is_known))) {
    config.reject("layer_types",
                  "full_attention, or with a window sliding_attention, for each layer");
  }
  for (Index i = 0; i < std::ssize(model.blocks); ++i) {
    const bool slides = types.empty() ? i >= first_sliding : types[i] == "sliding_attention";
    if (slides) model.blocks[i].attention().mask = window;
  }
  return model;
}

}  // namespace

Architecture qwen2(const Config& config) {
  Architecture model = like_qwen("Qwen2", config, 0);
  for (BlockSpec& block : model.blocks) block.attention().has_input_biases = true;
  return model;
}

Architecture qwen3(const Config& config) {
  Architecture model = like_qwen("Qwen3", config, 128);
  for (BlockSpec& block : model.blocks) {
    AttentionSpec& attention = block.attention();
    read_attention_bias(config, attention);
    attention.query_norm = "self_attn.q_norm";
    attention.key_norm = "self_attn.k_norm";
    attention.norms_each_head = true;
  }
  return model;
}

}  // namespace lockstep::families
