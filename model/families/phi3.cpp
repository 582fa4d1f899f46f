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
  model.names.query_key_value = {"self_attn.qkv_proj"};
  model.names.up = {"mlp.gate_up_proj"};
  model.attention = [mask = read_window(config, 0)](Index /*block*/) {
    return BlockAttention{mask};
  };
  model.dropout.attention_output = model.dropout.feed_forward = config.fraction("resid_pdrop", 0);
  return model;
}

}  // namespace lockstep::families
