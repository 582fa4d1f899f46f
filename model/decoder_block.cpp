#include "model/decoder_block.hpp"

namespace lockstep {
namespace {

/// Queries, keys and values side by side, so that one call rotates the first two.
struct Heads {
  Matrix queries, keys, values, rotated;

  Heads(Carver& memory, const DecoderShape& shape, DType dtype, Index tokens) {
    const Index rotated_width = shape.query_width() + shape.key_width();
    const Matrix all = memory.matrix(dtype, tokens, rotated_width + shape.key_width());
    queries = all.column_range(0, shape.query_width());
    keys = all.column_range(shape.query_width(), shape.key_width());
    values = all.column_range(rotated_width, shape.key_width());
    rotated = all.column_range(0, rotated_width);
  }
};

/// Results of matrix products. Norms and the activation are cheaper to repeat than to keep.
struct Saved {
  Heads heads;
  Matrix attended, log_sums, middle, gate, up;

  Saved(Carver& memory, const DecoderShape& shape, DType dtype, Index tokens)
      : heads(memory, shape, dtype, tokens),
        attended(memory.matrix(dtype, tokens, shape.query_width())),
        log_sums(memory.matrix(DType::fp32, shape.heads, tokens)),
        middle(memory.matrix(DType::fp32, tokens, shape.hidden)),
        gate(memory.matrix(dtype, tokens, shape.intermediate)),
        up(memory.matrix(dtype, tokens, shape.intermediate)) {}

  Attention attention(const DecoderShape& shape, const DeviceBatch& batch) const {
    return {heads.queries, heads.keys,      heads.values,    attended,
            log_sums,      shape.head_size, batch.size.rows, batch.row_starts};
  }
};

struct Scratch {
  Matrix normed, activated, d_output, d_normed, d_activated, d_gate, d_up, d_attended;
  Heads d_heads;
  Matrix attention;
  float* per_token;

  Scratch(Carver& memory, const DecoderShape& shape, DType dtype, Index tokens)
      : normed(memory.matrix(dtype, tokens, shape.hidden)),
        activated(memory.matrix(dtype, tokens, shape.intermediate)),
        d_output(carve_rounded(memory, dtype, tokens, shape.hidden)),
        d_normed(memory.matrix(DType::fp32, tokens, shape.hidden)),
        d_activated(memory.matrix(dtype, tokens, shape.intermediate)),
        d_gate(memory.matrix(dtype, tokens, shape.intermediate)),
        d_up(memory.matrix(dtype, tokens, shape.intermediate)),
        d_attended(memory.matrix(dtype, tokens, shape.query_width())),
        d_heads(memory, shape, dtype, tokens),
        attention(memory.matrix(DType::fp32, 2 * tokens, shape.query_width())),
        per_token(memory.array<float>(tokens)) {}
};

}  // namespace

MemoryNeed DecoderBlock::memory_need(BatchSize size, DType dtype) const {
  Carver saved;
  Carver scratch;
  [[maybe_unused]] const Saved counted_saved(saved, shape_, dtype, size.tokens);
  [[maybe_unused]] const Scratch counted_scratch(scratch, shape_, dtype, size.tokens);
  return {saved.used(), scratch.used()};
}

void DecoderBlock::forward(Pass pass, const Matrix& input, const Matrix& output) const {
  const Saved saved(pass.saved, shape_, pass.dtype, input.rows);
  const Scratch scratch(pass.scratch, shape_, pass.dtype, input.rows);

  parts_.attention_norm.forward(pass, input, scratch.normed);
  parts_.query.forward(pass, scratch.normed, saved.heads.queries);
  parts_.key.forward(pass, scratch.normed, saved.heads.keys);
  parts_.value.forward(pass, scratch.normed, saved.heads.values);
  pass.kernels.rotate(pass.space, pass.batch.rotary_table, 1, saved.heads.rotated);
  pass.kernels.attention(pass.space, saved.attention(shape_, pass.batch));
  parts_.output.forward(pass, saved.attended, saved.middle, input);

  parts_.mlp_norm.forward(pass, saved.middle, scratch.normed);
  parts_.gate.forward(pass, scratch.normed, saved.gate);
  parts_.up.forward(pass, scratch.normed, saved.up);
  if (output.empty()) return;
  pass.kernels.swiglu(pass.space, saved.gate, saved.up, scratch.activated);
  parts_.down.forward(pass, scratch.activated, output, saved.middle);
}

void DecoderBlock::backward(Pass pass, const Matrix& input, const Matrix& gradient) const {
  const Saved saved(pass.saved, shape_, pass.dtype, input.rows);
  const Scratch scratch(pass.scratch, shape_, pass.dtype, input.rows);
  const Matrix& normed = scratch.normed;
  const Matrix& d_normed = scratch.d_normed;
  const Heads& d_heads = scratch.d_heads;

  pass.kernels.swiglu(pass.space, saved.gate, saved.up, scratch.activated);
  parts_.down.backward(pass, scratch.activated, rounded(pass, gradient, scratch.d_output),
                       scratch.d_activated);
  pass.kernels.swiglu_backward(pass.space, saved.gate, saved.up, scratch.d_activated,
                               scratch.d_gate, scratch.d_up);
  parts_.mlp_norm.forward(pass, saved.middle, normed);
  parts_.gate.backward(pass, normed, scratch.d_gate, d_normed);
  parts_.up.backward(pass, normed, scratch.d_up, d_normed, d_normed);
  parts_.mlp_norm.backward(pass, saved.middle, d_normed, scratch.per_token, gradient);

  parts_.output.backward(pass, saved.attended, rounded(pass, gradient, scratch.d_output),
                         scratch.d_attended);
  pass.kernels.attention_backward(
      pass.space, saved.attention(shape_, pass.batch),
      {scratch.d_attended, d_heads.queries, d_heads.keys, d_heads.values, scratch.attention});
  pass.kernels.rotate(pass.space, pass.batch.rotary_table, -1, d_heads.rotated);
  parts_.attention_norm.forward(pass, input, normed);
  parts_.query.backward(pass, normed, d_heads.queries, d_normed);
  parts_.key.backward(pass, normed, d_heads.keys, d_normed, d_normed);
  parts_.value.backward(pass, normed, d_heads.values, d_normed, d_normed);
  parts_.attention_norm.backward(pass, input, d_normed, scratch.per_token, gradient);
}

}  // namespace lockstep
