#pragma once

#include "model/parts/pass.hpp"

namespace lockstep {

// Attention on a micro-batch. The arguments have a row for each computed token. If rows share their
// first tokens, the usual kernels get copies of the whole rows, so a token has the bits that it
// would have in a row of its own.

void attend_to_rows(const Pass& pass, const Attention& computed);
/// A shared key's gradient is the sum over its rows, in their order and in fp32.
void attend_to_rows_backward(const Pass& pass, const Attention& computed,
                             const AttentionGradients& gradients);
/// What the copies take from `Attention::workspace`, beside the kernels' own.
Index whole_rows_scratch_bytes(Arithmetic arithmetic, Index tokens, const AttentionShape& shape);

}  // namespace lockstep
