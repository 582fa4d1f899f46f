#include "model/families/families.hpp"

namespace lockstep::families {

Architecture mistral(const Config& config) {
  config.only("layer_types", "null");
  Architecture model = like_llama("Mistral", config, {.max_positions = 131072, .key_heads = 8});
  for (BlockSpec& block : model.blocks) block.attention().mask = read_window(config, 4096);
  return model;
}

Architecture mixtral(const Config& given) {
  const Config config = given.with_defaults(R"({"rope_theta": 1e6})");
  config.only("router_jitter_noise", "0");
  Architecture model =
      like_llama("Mixtral", config, {.max_positions = 131072, .epsilon = 1e-5, .key_heads = 8});
  model.file_form = {{{".mlp.", ".block_sparse_moe."}}, {"w1", "w3", "w2"}};
  const MixtureSpec experts = read_experts(config, model, model.blocks.front().mlp().width, 8, 2);
  for (BlockSpec& block : model.blocks) {
    block.attention().mask = read_window(config, 0);
    block.feed_forward = experts;
  }
  return model;
}

}  // namespace lockstep::families
