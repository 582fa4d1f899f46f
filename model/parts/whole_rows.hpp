#pragma once

#include "model/parts/pass.hpp"

namespace lockstep {

// Attention for a micro-batch whose rows share their first tokens. The arguments have a row for
// each computed token. The usual kernels get copies of the whole rows, so a token has the bits that
// it would have in a row of its own.

void attend_to_whole_rows(const Pass& pass, const Attention& computed);
/// A shared key's gradient is the sum over its rows, in their order and in fp32.
void whole_rows_backward(const Pass& pass, const Attention& computed,
                         const AttentionGradients& gradients);
/// What both take from `Attention::workspace`, beside the kernels' own.
Index whole_rows_scratch_bytes(Arithmetic arithmetic, Index tokens, const AttentionShape& shape);

}  // namespace lockstep
