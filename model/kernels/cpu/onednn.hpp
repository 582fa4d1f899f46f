#pragma once

#include <string>

#include "model/kernels/kernels.hpp"

namespace lockstep::cpu {

/// "AMX" or "BF16", for the instructions that multiply bf16 here; empty if there are none.
const std::string& bf16_instructions();

/// out = a b on the calling thread alone. The factors have one type, and `out` is fp32.
void onednn_product(const Operand& a, const Operand& b, const Matrix& out);

}  // namespace lockstep::cpu
