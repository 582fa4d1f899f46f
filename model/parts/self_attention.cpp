#include "model/parts/self_attention.hpp"

#include <array>

namespace lockstep {
namespace {

enum HeadKind { queries, keys, values };
using Heads = std::array<Matrix, 3>;

/// In most models attention reads what the projections wrote. In the others a stage lies between.
bool is_staged(const AttentionParts& parts) {
  return parts.is_grouped || parts.query_norm || parts.clip;
}

/// With groups, each has a row for every token and key head.
Heads heads_in(const AttentionParts& parts, const Matrix& projected) {
  const Index groups = parts.is_grouped ? parts.shape.key_heads : 1;
  const Matrix rows = projected.with_columns(parts.shape.whole_width() / groups);
  const Index query_width = parts.shape.query_width() / groups;
  const Index key_width = parts.shape.key_width() / groups;
  return {rows.column_range(0, query_width), rows.column_range(query_width, key_width),
          rows.column_range(query_width + key_width, key_width)};
}

/// What attention reads, and what the projections write, or else the gradients of both.
struct HeadMemory {
  Matrix projected;
  Heads heads;

  HeadMemory(Carver& of_projected, Carver& of_heads, const AttentionParts& parts, DType dtype,
             Index tokens)
      : projected(of_projected.matrix(dtype, tokens, parts.shape.whole_width())),
        heads(heads_in(parts, projected)) {
    if (!is_staged(parts)) return;
    heads = {of_heads.matrix(dtype, tokens, parts.shape.query_width()),
             of_heads.matrix(dtype, tokens, parts.shape.key_width()),
             of_heads.matrix(dtype, tokens, parts.shape.key_width())};
  }
};

struct AttentionMemory {
  HeadMemory forward;
  Matrix attended, log_sums;
  HeadMemory backward;
  Matrix d_attended, of_kernel;

  AttentionMemory(Carver& saved, Carver& scratch, const AttentionParts& parts,
                  Arithmetic arithmetic, Index tokens)
      : forward(parts.is_grouped ? scratch : saved, saved, parts, arithmetic.dtype, tokens),
        attended(saved.matrix(arithmetic.dtype, tokens, parts.shape.query_width())),
        log_sums(saved.matrix(DType::fp32, parts.shape.heads, tokens)),
        backward(scratch, scratch, parts, arithmetic.dtype, tokens),
        d_attended(scratch.matrix(arithmetic.dtype, tokens, parts.shape.query_width())),
        of_kernel(arithmetic.needs.carve_attention_scratch(scratch, tokens, parts.shape)) {}
};

const std::optional<Norm>& norm_of(const AttentionParts& parts, int kind) {
  static const std::optional<Norm> none;
  if (kind == values) return none;
  return kind == queries ? parts.query_norm : parts.key_norm;
}

void stage(const Pass& pass, const AttentionParts& parts, const AttentionMemory& memory) {
  const Heads projected = heads_in(parts, memory.forward.projected);
  for (const int kind : {queries, keys, values}) {
    const Matrix& from = projected[kind];
    const Matrix to = memory.forward.heads[kind].with_columns(from.columns);
    if (const std::optional<Norm>& norm = norm_of(parts, kind)) {
      norm->forward(pass, from, to);
    } else if (parts.clip) {
      pass.kernels.activate(pass.space, {Activation::clamp, *parts.clip}, from, to);
    } else {
      pass.kernels.convert(pass.space, from, to);
    }
  }
}

void stage_backward(const Pass& pass, const AttentionParts& parts, const AttentionMemory& memory) {
  const Heads projected = heads_in(parts, memory.forward.projected);
  const Heads d_projected = heads_in(parts, memory.backward.projected);
  for (const int kind : {queries, keys, values}) {
    const Matrix& to = d_projected[kind];
    const Matrix from = memory.backward.heads[kind].with_columns(to.columns);
    if (const std::optional<Norm>& norm = norm_of(parts, kind)) {
      norm->backward_into(pass, projected[kind], from, to);
    } else if (parts.clip) {
      pass.kernels.activate_backward(pass.space, {Activation::clamp, *parts.clip}, projected[kind],
                                     {}, from, to);
    } else {
      pass.kernels.convert(pass.space, from, to);
    }
  }
}

/// Rotation and the factor on scores. With a direction of -1 it is their backward pass.
void turn(const Pass& pass, const AttentionParts& parts, const Heads& heads, float direction) {
  const auto rotate = [&](const Matrix& matrix) {
    if (parts.rotates) pass.kernels.rotate(pass.space, pass.batch.rotary_table, direction, matrix);
  };
  if (is_staged(parts)) {
    rotate(heads[queries]);
    rotate(heads[keys]);
  } else {
    rotate(heads[queries].column_range(0, heads[queries].columns + heads[keys].columns));
  }
  if (parts.score_factor == 1) return;
  pass.kernels.blend(pass.space, {.source = heads[queries], .factor = parts.score_factor},
                     heads[queries]);
}

Attention arguments_of(const Pass& pass, const AttentionParts& parts,
                       const AttentionMemory& memory) {
  const Heads& heads = memory.forward.heads;
  const DeviceBatch& batch = pass.batch;
  return {heads[queries],
          heads[keys],
          heads[values],
          memory.attended,
          memory.log_sums,
          parts.shape.head_size,
          batch.size.rows,
          batch.row_starts,
          batch.size.longest_row,
          pass.scratch,
          parts.mask,
          parts.dropout.by_token(pass),
          batch.row_starts_on_host,
          batch.is_full};
}

void attend(const Pass& pass, const Attention& all) {
  if (pass.cache.empty()) return pass.kernels.attention(pass.space, all);
  const DeviceBatch& batch = pass.batch;
  const Matrix cached_keys = pass.cache.column_range(0, all.keys.columns);
  const Matrix cached_values = pass.cache.column_range(all.keys.columns, all.keys.columns);
  pass.kernels.scatter_rows(pass.space, all.keys, batch.cache_slots, cached_keys);
  pass.kernels.scatter_rows(pass.space, all.values, batch.cache_slots, cached_values);
  if (!batch.continues_cache) return pass.kernels.attention(pass.space, all);
  pass.kernels.cached_attention(pass.space,
                                {all.queries, cached_keys, cached_values, all.output, all.head_size,
                                 batch.positions, batch.cache_slots, all.mask});
}

}  // namespace

MemoryNeed SelfAttention::memory_need(BatchSize size, Arithmetic arithmetic) const {
  Carver saved;
  Carver scratch;
  [[maybe_unused]] const AttentionMemory counted(saved, scratch, parts_, arithmetic, size.tokens);
  const Index workspace =
      arithmetic.needs.attention_workspace_bytes(arithmetic.dtype, size, parts_.shape, parts_.mask);
  const Index norm_rows =
      parts_.query_norm ? size.tokens * parts_.shape.query_width() / parts_.query_norm->columns : 0;
  return {saved.used(),
          scratch.used() +
              std::max({workspace, parts_.projections.scratch_bytes(arithmetic, size.tokens),
                        parts_.output.scratch_bytes(arithmetic, size.tokens),
                        scratch_bytes_of(parts_.query_norm, arithmetic, norm_rows)})};
}

void SelfAttention::forward(Pass pass, const Matrix& x, const Matrix& addend,
                            const Matrix& y) const {
  const AttentionMemory memory(pass.saved, pass.scratch, parts_, pass.arithmetic(), x.rows);
  parts_.projections.forward(pass, x, parts_.projections.split(memory.forward.projected));
  if (is_staged(parts_)) stage(pass, parts_, memory);
  turn(pass, parts_, memory.forward.heads, 1);
  attend(pass, arguments_of(pass, parts_, memory));
  if (!y.empty()) parts_.output.forward(pass, memory.attended, y, addend);
}

void SelfAttention::backward(Pass pass, const Matrix& x, const Matrix& dy, const Matrix& dx) const {
  const AttentionMemory memory(pass.saved, pass.scratch, parts_, pass.arithmetic(), x.rows);
  const Heads& d_heads = memory.backward.heads;
  parts_.output.add_weight_gradients(pass, memory.attended, dy);
  parts_.output.input_gradient(pass, dy, memory.d_attended);
  pass.kernels.attention_backward(
      pass.space, arguments_of(pass, parts_, memory),
      {memory.d_attended, d_heads[queries], d_heads[keys], d_heads[values], memory.of_kernel});
  turn(pass, parts_, d_heads, -1);
  if (is_staged(parts_)) stage_backward(pass, parts_, memory);
  parts_.projections.backward(pass, x, parts_.projections.split(memory.backward.projected), dx);
}

}  // namespace lockstep
