#include "model/units/embedding.hpp"

#include <algorithm>

namespace lockstep {
namespace {

struct EmbeddingScratch {
  Matrix sum, other;
  Matrix narrow, d_narrow, dy;

  EmbeddingScratch(Carver& memory, const EmbeddingParts& parts, DType dtype, Index tokens) {
    if (parts.norm || parts.per_layer) sum = memory.matrix(DType::fp32, tokens, parts.hidden);
    if (parts.norm || parts.positions >= 0)
      other = memory.matrix(DType::fp32, tokens, parts.hidden);
    if (!parts.projection) return;
    narrow = memory.matrix(dtype, tokens, parts.projection->inputs);
    d_narrow = memory.matrix(DType::fp32, tokens, parts.projection->inputs);
    dy = carve_rounded(memory, dtype, tokens, parts.hidden);
  }
};

void look_up_tokens(const Pass& pass, const EmbeddingParts& parts, const Matrix& rows) {
  pass.kernels.gather_rows(pass.space, pass.weight(parts.tokens), pass.batch.tokens, rows);
  if (parts.trained_rows) parts.trained_rows->look_up(pass, rows);
}

void look_up(const Pass& pass, const EmbeddingParts& parts, const EmbeddingScratch& scratch,
             const Matrix& sum) {
  const auto add_rows = [&](TensorId tensor, const std::int32_t* indices) {
    if (tensor < 0) return;
    pass.kernels.gather_rows(pass.space, pass.weight(tensor), indices, scratch.other);
    pass.kernels.blend(pass.space, {.source = scratch.other, .addend = sum}, sum);
  };
  look_up_tokens(pass, parts, parts.projection ? scratch.narrow : sum);
  if (parts.projection) parts.projection->forward(pass, scratch.narrow, sum);
  add_rows(parts.types, pass.batch.token_types);
  add_rows(parts.positions, pass.batch.position_rows);
}

}  // namespace

MemoryNeed Embedding::memory_need(BatchSize size, Arithmetic arithmetic) const {
  Carver scratch;
  [[maybe_unused]] const EmbeddingScratch counted(scratch, parts_, arithmetic.dtype, size.tokens);
  return {
      0, scratch.used() + std::max({scratch_bytes_of(parts_.norm, arithmetic, size.tokens),
                                    scratch_bytes_of(parts_.per_layer, arithmetic, size.tokens),
                                    scratch_bytes_of(parts_.trained_rows, arithmetic, size.tokens),
                                    scratch_bytes_of(parts_.projection, arithmetic, size.tokens)})};
}

// Each look-up of a row is a term of its gradient.
Index Embedding::gradient_terms(const MicroBatch& batch) const {
  if (batch.tokens.empty() || parts_.types >= 0) return std::ssize(batch.tokens);
  std::vector<Index> counts(std::ranges::max(batch.tokens) + 1);
  Index most = parts_.positions >= 0 ? batch.size().rows : 0;
  for (const Token token : batch.tokens) most = std::max(most, ++counts[token]);
  return most;
}

void Embedding::forward(Pass pass, const Matrix& /*input*/, const Matrix& output) const {
  if (output.empty()) return;
  const EmbeddingScratch scratch(pass.scratch, parts_, pass.dtype, output.rows);
  look_up(pass, parts_, scratch, parts_.norm ? scratch.sum : output);
  if (parts_.norm) parts_.norm->forward(pass, scratch.sum, output);
  parts_.dropout.apply(pass, parts_.factor, output);
  if (parts_.per_layer) parts_.per_layer->forward(pass, output);
}

void Embedding::backward(Pass pass, const Matrix& /*input*/, const Matrix& gradient) const {
  const EmbeddingScratch scratch(pass.scratch, parts_, pass.dtype, gradient.rows);
  const auto add_to_rows = [&](TensorId tensor, const Matrix& rows, const std::int32_t* indices,
                               Token skipped) {
    const Accumulator table = pass.gradient(tensor);
    if (table.sums == nullptr) return;

    pass.kernels.add_embedding_gradient(pass.space, rows, indices, skipped, table);
  };

  if (parts_.per_layer) {
    look_up(pass, parts_, scratch, scratch.sum);
    parts_.dropout.apply(pass, parts_.factor, scratch.sum);
    parts_.per_layer->backward(pass, scratch.sum, gradient);
  }
  parts_.dropout.apply(pass, parts_.factor, gradient);
  Matrix d_sum = gradient;
  if (parts_.norm) {
    look_up(pass, parts_, scratch, scratch.sum);
    d_sum = scratch.other;
    parts_.norm->backward_into(pass, scratch.sum, gradient, d_sum);
  }
  add_to_rows(parts_.types, d_sum, pass.batch.token_types, -1);
  add_to_rows(parts_.positions, d_sum, pass.batch.position_rows, parts_.padding_position);
  if (parts_.projection) {
    const Matrix dy = rounded(pass, d_sum, scratch.dy);
    look_up_tokens(pass, parts_, scratch.narrow);
    parts_.projection->add_weight_gradients(pass, scratch.narrow, dy);
    parts_.projection->input_gradient(pass, dy, scratch.d_narrow);
    d_sum = scratch.d_narrow;
  }
  add_to_rows(parts_.tokens, d_sum, pass.batch.tokens, parts_.padding_token);
  if (parts_.trained_rows)
    parts_.trained_rows->add_look_up_gradient(pass, d_sum, parts_.padding_token);
}

}  // namespace lockstep
