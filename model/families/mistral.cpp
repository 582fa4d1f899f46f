#include "model/families/families.hpp"

namespace lockstep::families {

Architecture mistral(const Config& config) {
  config.only("layer_types", "null");
  Architecture model = like_llama("Mistral", config, {.max_positions = 131072, .key_heads = 8});
  model.attention = [mask = read_window(config, 4096)](Index /*block*/) {
    return BlockAttention{mask};
  };
  return model;
}

}  // namespace lockstep::families
