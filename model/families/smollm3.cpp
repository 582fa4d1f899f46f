#include "model/families/families.hpp"

namespace lockstep::families {

Architecture smollm3(const Config& given) {
  const Config config = given.with_defaults(R"({"rope_theta": 2e6, "tie_word_embeddings": true})");
  Architecture model = like_llama(
      "SmolLM3", config, {.max_positions = 32768, .key_heads = 4, .padding_token = 128004});
  read_biases(config, model);

  // Despite its name, a 1 in this list means that the layer rotates.
  const std::vector<Index> listed = config.integers("no_rope_layers");
  const Index blocks = std::ssize(model.blocks);
  if (config.has("no_rope_layers") && std::ssize(listed) < blocks)
    config.reject("no_rope_layers", "a number for each layer");
  const Index interval = config.size("no_rope_layer_interval", 4);
  for (Index i = 0; i < blocks; ++i) {
    if (listed.empty() ? (i + 1) % interval == 0 : listed[i] == 0)
      model.blocks[i].attention().rotary.reset();
  }

  const bool has_window = config.flag("use_sliding_window", false) && config.has("sliding_window");
  const auto slides = [&](Index i) { return has_window && !model.blocks[i].attention().rotary; };
  apply_window(config, model, read_layer_types(config, blocks, "sliding_attention", slides), 0);
  return model;
}

}  // namespace lockstep::families
