#include "model/decoder_block.hpp"

#include "model/kernels/gpu/workspace.hpp"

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

/// The two inputs of the activation. A GPU wants them side by side, to compute both in one product.
struct Gated {
  Matrix gate, up;

  Gated(Carver& memory, const DecoderShape& shape, Arithmetic arithmetic, Index tokens) {
    const Index width = shape.intermediate;
    if (arithmetic.back_end == BackEnd::gpu) {
      const Matrix both = memory.matrix(arithmetic.dtype, tokens, 2 * width);
      gate = both.column_range(0, width);
      up = both.column_range(width, width);
    } else {
      gate = memory.matrix(arithmetic.dtype, tokens, width);
      up = memory.matrix(arithmetic.dtype, tokens, width);
    }
  }
};

/// Results of matrix products. Norms and the activation are cheaper to repeat than to keep.
struct Saved {
  Heads heads;
  Matrix attended, log_sums, middle;
  Gated gated;

  Saved(Carver& memory, const DecoderShape& shape, Arithmetic arithmetic, Index tokens)
      : heads(memory, shape, arithmetic.dtype, tokens),
        attended(memory.matrix(arithmetic.dtype, tokens, shape.query_width())),
        log_sums(memory.matrix(DType::fp32, shape.heads, tokens)),
        middle(memory.matrix(DType::fp32, tokens, shape.hidden)),
        gated(memory, shape, arithmetic, tokens) {}

  Attention attention(const DecoderShape& shape, const Pass& pass) const {
    const DeviceBatch& batch = pass.batch;
    return {heads.queries,   heads.keys,       heads.values,
            attended,        log_sums,         shape.head_size,
            batch.size.rows, batch.row_starts, batch.size.longest_row,
            pass.workspace};
  }
};

struct Scratch {
  Matrix normed, activated, d_output, d_normed, d_activated;
  Gated d_gated;
  Matrix d_attended;
  Heads d_heads;
  Matrix attention;
  float* of_norm;

  Scratch(Carver& memory, const DecoderShape& shape, Arithmetic arithmetic, Index tokens)
      : normed(memory.matrix(arithmetic.dtype, tokens, shape.hidden)),
        activated(memory.matrix(arithmetic.dtype, tokens, shape.intermediate)),
        d_output(carve_rounded(memory, arithmetic.dtype, tokens, shape.hidden)),
        d_normed(memory.matrix(DType::fp32, tokens, shape.hidden)),
        d_activated(memory.matrix(arithmetic.dtype, tokens, shape.intermediate)),
        d_gated(memory, shape, arithmetic, tokens),
        d_attended(memory.matrix(arithmetic.dtype, tokens, shape.query_width())),
        d_heads(memory, shape, arithmetic.dtype, tokens),
        attention(arithmetic.back_end == BackEnd::gpu
                      ? memory.matrix(DType::fp32, tokens, shape.heads)
                      : memory.matrix(DType::fp32, 2 * tokens, shape.query_width())),
        of_norm(RmsNorm::carve_scratch(memory, arithmetic.back_end, tokens, shape.hidden)) {}
};

Carver carve_workspace(Carver& memory, const DecoderShape& shape, Arithmetic arithmetic,
                       BatchSize size) {
  if (arithmetic.back_end == BackEnd::cpu) return memory.region(0);
  const Index widest =
      std::max(shape.query_width() + 2 * shape.key_width(), 2 * shape.intermediate);
  return memory.region(std::max(Linear::workspace_bytes(arithmetic.back_end, widest, shape.hidden),
                                gpu::attention_workspace_bytes(arithmetic.dtype, size, shape.heads,
                                                               shape.key_heads, shape.head_size)));
}

}  // namespace

MemoryNeed DecoderBlock::memory_need(BatchSize size, Arithmetic arithmetic) const {
  Carver saved;
  Carver scratch;
  [[maybe_unused]] const Saved counted_saved(saved, shape_, arithmetic, size.tokens);
  [[maybe_unused]] const Scratch counted_scratch(scratch, shape_, arithmetic, size.tokens);
  carve_workspace(scratch, shape_, arithmetic, size);
  return {saved.used(), scratch.used()};
}

void DecoderBlock::forward(Pass pass, const Matrix& input, const Matrix& output) const {
  const Saved saved(pass.saved, shape_, pass.arithmetic(), input.rows);
  const Scratch scratch(pass.scratch, shape_, pass.arithmetic(), input.rows);
  pass.workspace = carve_workspace(pass.scratch, shape_, pass.arithmetic(), pass.batch.size);
  const Heads& heads = saved.heads;
  const Gated& gated = saved.gated;

  parts_.attention_norm.forward(pass, input, scratch.normed);
  project(pass, scratch.normed,
          {{parts_.query, heads.queries}, {parts_.key, heads.keys}, {parts_.value, heads.values}});
  pass.kernels.rotate(pass.space, pass.batch.rotary_table, 1, heads.rotated);
  pass.kernels.attention(pass.space, saved.attention(shape_, pass));
  parts_.output.forward(pass, saved.attended, saved.middle, input);

  parts_.mlp_norm.forward(pass, saved.middle, scratch.normed);
  project(pass, scratch.normed, {{parts_.gate, gated.gate}, {parts_.up, gated.up}});
  if (output.empty()) return;
  pass.kernels.swiglu(pass.space, gated.gate, gated.up, scratch.activated);
  parts_.down.forward(pass, scratch.activated, output, saved.middle);
}

void DecoderBlock::backward(Pass pass, const Matrix& input, const Matrix& gradient) const {
  const Saved saved(pass.saved, shape_, pass.arithmetic(), input.rows);
  const Scratch scratch(pass.scratch, shape_, pass.arithmetic(), input.rows);
  pass.workspace = carve_workspace(pass.scratch, shape_, pass.arithmetic(), pass.batch.size);
  const Matrix& normed = scratch.normed;
  const Matrix& d_normed = scratch.d_normed;
  const Heads& d_heads = scratch.d_heads;
  const Gated& d_gated = scratch.d_gated;

  const Matrix d_output = rounded(pass, gradient, scratch.d_output);
  parts_.down.input_gradient(pass, d_output, scratch.d_activated);
  pass.kernels.swiglu_backward(pass.space, saved.gated.gate, saved.gated.up, scratch.activated,
                               scratch.d_activated, d_gated.gate, d_gated.up);
  parts_.down.add_weight_gradient(pass, scratch.activated, d_output);
  parts_.mlp_norm.forward(pass, saved.middle, normed);
  project_backward(pass, normed, {{parts_.gate, d_gated.gate}, {parts_.up, d_gated.up}}, d_normed);
  parts_.mlp_norm.backward(pass, saved.middle, d_normed, scratch.of_norm, gradient);

  const Matrix d_middle = rounded(pass, gradient, scratch.d_output);
  parts_.output.add_weight_gradient(pass, saved.attended, d_middle);
  parts_.output.input_gradient(pass, d_middle, scratch.d_attended);
  pass.kernels.attention_backward(
      pass.space, saved.attention(shape_, pass),
      {scratch.d_attended, d_heads.queries, d_heads.keys, d_heads.values, scratch.attention});
  pass.kernels.rotate(pass.space, pass.batch.rotary_table, -1, d_heads.rotated);
  parts_.attention_norm.forward(pass, input, normed);
  project_backward(
      pass, normed,
      {{parts_.query, d_heads.queries}, {parts_.key, d_heads.keys}, {parts_.value, d_heads.values}},
      d_normed);
  parts_.attention_norm.backward(pass, input, d_normed, scratch.of_norm, gradient);
}

}  // namespace lockstep
