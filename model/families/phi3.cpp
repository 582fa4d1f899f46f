#include "model/families/families.hpp"

namespace lockstep::families {

// transformers never reads `embd_pdrop`.
Architecture phi3(const Config& config) {
  Architecture model = like_llama("Phi3", config,
                                  {.max_positions = 4096,
                                   .epsilon = 1e-5,
                                   .padding_token = 32000,
                                   .dialect = Rotary::Dialect::phi3});
  model.may_have_own_code = true;
  for (BlockSpec& block : model.blocks) {
    block.attention().query_key_value = {"self_attn.qkv_proj"};
    block.attention().mask = read_window(config, 0);
    block.mlp().up = {"mlp.gate_up_proj"};
    block.mixer_dropout = block.feed_forward_dropout = config.fraction("resid_pdrop", 0);
  }
  return model;
}

}  // namespace lockstep::families
