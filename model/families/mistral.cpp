#include "model/families/families.hpp"

namespace lockstep::families {

Architecture mistral(const Config& config) {
  config.only("layer_types", "null");
  Architecture model = like_llama("Mistral", config, {.max_positions = 131072, .key_heads = 8});
  for (BlockSpec& block : model.blocks) block.attention().mask = read_window(config, 4096);
  return model;
}

}  // namespace lockstep::families
