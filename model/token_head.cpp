#include "model/token_head.hpp"

#include <algorithm>

namespace lockstep {
namespace {

struct Chunk {
  Matrix selected, normed, logits, rounded_d_logits, d_normed, d_selected;
  float* of_norm;

  Chunk(Carver& memory, Arithmetic arithmetic, Index targets, Index hidden, Index vocabulary) {
    // Tensor cores need rows that start on 16 bytes.
    const Index stride = round_up(vocabulary, arithmetic.back_end == BackEnd::gpu ? 8 : 1);
    selected = memory.matrix(DType::fp32, targets, hidden);
    normed = memory.matrix(arithmetic.dtype, targets, hidden);
    logits = memory.matrix(DType::fp32, targets, stride).column_range(0, vocabulary);
    rounded_d_logits =
        carve_rounded(memory, arithmetic.dtype, targets, stride).column_range(0, vocabulary);
    d_normed = memory.matrix(DType::fp32, targets, hidden);
    d_selected = memory.matrix(DType::fp32, targets, hidden);
    of_norm = RmsNorm::carve_scratch(memory, arithmetic.back_end, targets, hidden);
  }

  Matrix d_logits() const { return rounded_d_logits.empty() ? logits : rounded_d_logits; }
};

/// On a GPU, turning each chunk's gradient into integers would cost as much as computing it. The
/// chunks of a micro-batch are therefore added in fp32, in order, to make one term.
Matrix carve_term(Carver& memory, BackEnd back_end, Index vocabulary, Index hidden) {
  return back_end == BackEnd::gpu ? memory.matrix(DType::fp32, vocabulary, hidden) : Matrix{};
}

}  // namespace

MemoryNeed TokenHead::memory_need(BatchSize size, Arithmetic arithmetic) const {
  Carver scratch;
  carve_term(scratch, arithmetic.back_end, vocabulary_, hidden_);
  const Index targets = std::min(size.tokens, chunk_targets(arithmetic.back_end));
  [[maybe_unused]] const Chunk counted(scratch, arithmetic, targets, hidden_, vocabulary_);
  return {0, scratch.used()};
}

void TokenHead::score(Pass pass, const Matrix& input, float* losses, float scale,
                      const Matrix& gradient) const {
  const DeviceBatch& batch = pass.batch;
  const bool training = !gradient.empty();
  if (training) fill_zeros(pass.space, gradient.floats(), gradient.rows * hidden_);
  const Matrix term = carve_term(pass.scratch, pass.back_end, vocabulary_, hidden_);

  // Near-equal chunks: a short last one would cost a whole pass over the weights.
  const Index chunks = ceil_div(batch.targets, chunk_targets(pass.back_end));
  for (Index number = 0; number < chunks; ++number) {
    const Index first = batch.targets * number / chunks;
    const Index count = batch.targets * (number + 1) / chunks - first;
    const std::int32_t* positions = batch.target_positions + first;
    Carver memory = pass.scratch;
    const Chunk chunk(memory, pass.arithmetic(), count, hidden_, vocabulary_);

    pass.kernels.gather_rows(pass.space, input, positions, chunk.selected);
    norm_.forward(pass, chunk.selected, chunk.normed);
    projection_.forward(pass, chunk.normed, chunk.logits);
    pass.kernels.cross_entropy(pass.space, chunk.logits, batch.target_tokens + first, scale,
                               losses + first, training ? chunk.d_logits() : Matrix{});
    if (!training) continue;

    if (term.empty()) {
      projection_.add_weight_gradient(pass, chunk.normed, chunk.d_logits());
    } else {
      pass.kernels.matmul(pass.space, transposed(chunk.d_logits()), plain(chunk.normed),
                          number == 0 ? Matrix{} : term, term);
      if (number + 1 == chunks) {
        pass.kernels.add_term(pass.space, term, pass.gradients[projection_.weight]);
      }
    }
    projection_.input_gradient(pass, chunk.d_logits(), chunk.d_normed);
    fill_zeros(pass.space, chunk.d_selected.floats(), count * hidden_);
    norm_.backward(pass, chunk.selected, chunk.d_normed, chunk.of_norm, chunk.d_selected);
    pass.kernels.scatter_rows(pass.space, chunk.d_selected, positions, gradient);
  }
}

}  // namespace lockstep
