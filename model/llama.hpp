#pragma once

#include "model/config.hpp"
#include "model/model.hpp"

namespace lockstep {

/// Llama 1, 2 and 3, as transformers' LlamaForCausalLM.
Model build_llama(const Config& config);

}  // namespace lockstep
