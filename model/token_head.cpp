#include "model/token_head.hpp"

#include <algorithm>

namespace lockstep {
namespace {

struct Chunk {
  Matrix selected, normed, logits, rounded_d_logits, d_normed, d_selected;
  float* per_target;

  Chunk(Carver& memory, DType dtype, Index targets, Index hidden, Index vocabulary)
      : selected(memory.matrix(DType::fp32, targets, hidden)),
        normed(memory.matrix(dtype, targets, hidden)),
        logits(memory.matrix(DType::fp32, targets, vocabulary)),
        rounded_d_logits(carve_rounded(memory, dtype, targets, vocabulary)),
        d_normed(memory.matrix(DType::fp32, targets, hidden)),
        d_selected(memory.matrix(DType::fp32, targets, hidden)),
        per_target(memory.array<float>(targets)) {}

  Matrix d_logits() const { return rounded_d_logits.empty() ? logits : rounded_d_logits; }
};

}  // namespace

MemoryNeed TokenHead::memory_need(BatchSize size, DType dtype) const {
  Carver scratch;
  [[maybe_unused]] const Chunk counted(scratch, dtype, std::min(size.tokens, chunk_targets),
                                       hidden_, vocabulary_);
  return {0, scratch.used()};
}

void TokenHead::score(Pass pass, const Matrix& input, float* losses, float scale,
                      const Matrix& gradient) const {
  const DeviceBatch& batch = pass.batch;
  const bool training = !gradient.empty();
  if (training) fill_zeros(pass.space, gradient.floats(), gradient.rows * hidden_);

  // Near-equal chunks: a short last one would cost a whole pass over the weights.
  const Index chunks = ceil_div(batch.targets, chunk_targets);
  for (Index number = 0; number < chunks; ++number) {
    const Index first = batch.targets * number / chunks;
    const Index count = batch.targets * (number + 1) / chunks - first;
    const std::int32_t* positions = batch.target_positions + first;
    Carver memory = pass.scratch;
    const Chunk chunk(memory, pass.dtype, count, hidden_, vocabulary_);

    pass.kernels.gather_rows(pass.space, input, positions, chunk.selected);
    norm_.forward(pass, chunk.selected, chunk.normed);
    projection_.forward(pass, chunk.normed, chunk.logits);
    pass.kernels.cross_entropy(pass.space, chunk.logits, batch.target_tokens + first, scale,
                               losses + first, training ? chunk.d_logits() : Matrix{});
    if (!training) continue;

    projection_.backward(pass, chunk.normed, chunk.d_logits(), chunk.d_normed);
    fill_zeros(pass.space, chunk.d_selected.floats(), count * hidden_);
    norm_.backward(pass, chunk.selected, chunk.d_normed, chunk.per_target, chunk.d_selected);
    pass.kernels.scatter_rows(pass.space, chunk.d_selected, positions, gradient);
  }
}

}  // namespace lockstep
