#include <cmath>

#include "model/families/families.hpp"

namespace lockstep::families {

Architecture granite(const Config& config) {
  Architecture model = like_llama("Granite", config, {});
  model.has_known_classifier = false;
  read_biases(config, model);
  model.embedding_factor = config.positive("embedding_multiplier", 1);
  model.logit_factor = 1 / config.positive("logits_scaling", 1);
  for (BlockSpec& block : model.blocks) {
    AttentionSpec& attention = block.attention();
    attention.score_factor =
        config.positive("attention_multiplier", 1) * std::sqrt(attention.shape.head_size);
    block.branch_factor = config.positive("residual_multiplier", 1);
  }
  return model;
}

}  // namespace lockstep::families
