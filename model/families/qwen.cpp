#include "model/families/families.hpp"

namespace lockstep::families {
namespace {

Architecture like_qwen(const char* family, const Config& config, Index head_size) {
  Architecture model =
      like_llama(family, config, {.max_positions = 32768, .key_heads = 32, .head_size = head_size});
  const AttentionMask window =
      config.flag("use_sliding_window", false) ? read_window(config, 4096) : AttentionMask{};
  const Index first_sliding = config.integer("max_window_layers", 0, 1 << 24, 28);
  const auto usual = [&](Index block) { return window.window > 0 && block >= first_sliding; };
  const std::vector<bool> slides =
      read_layer_types(config, std::ssize(model.blocks), "sliding_attention", usual);
  if (window.window == 0 && std::count(slides.begin(), slides.end(), true) > 0)
    config.reject("layer_types", "full_attention for each layer, since there is no window");
  apply_window(config, model, slides, window.window);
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
    read_attention_bias(config, block.attention());
    norm_queries_and_keys(block.attention(), true);
  }
  return model;
}

Architecture qwen3_moe(const Config& given) {
  const Config config = given.with_defaults(R"({"intermediate_size": 6144})");
  Architecture model = like_llama("Qwen3Moe", config, {.max_positions = 32768, .key_heads = 4});
  model.file_form.expert_layers = {"gate_proj", "up_proj", "down_proj"};
  for (BlockSpec& block : model.blocks) {
    read_attention_bias(config, block.attention());
    norm_queries_and_keys(block.attention(), true);
    if (config.flag("use_sliding_window", false))
      block.attention().mask = read_window(config, 4096);
  }
  MixtureSpec experts =
      read_experts(config, model, config.size("moe_intermediate_size", 768), 128, 8);
  experts.renormalises = config.flag("norm_topk_prob", false);
  place_experts(config, model, experts);
  return model;
}

}  // namespace lockstep::families
