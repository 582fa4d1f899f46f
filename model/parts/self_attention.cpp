#include "model/parts/self_attention.hpp"
#include "model/parts/bias.hpp"
#include "model/parts/whole_rows.hpp"

#include <array>

namespace lockstep {
namespace {

enum HeadKind { queries, keys, values };
using Heads = std::array<Matrix, 3>;

/// In most models attention reads what the projections wrote. In the others a stage lies between.
bool is_staged(const AttentionParts& parts) {
  return parts.is_grouped || parts.query_norm || parts.clip || parts.gates_output ||
         parts.shared_keys;
}

/// What the projections write, and what attention reads, or else the gradients of both.
struct HeadMemory {
  std::vector<Matrix> outputs;  ///< By layer.
  /// The parts of those. With groups they have a row for every token and key head, and with a gate
  /// the queries and the gates have one for every token and head.
  Heads projected;
  Matrix gates;
  Heads heads;

  HeadMemory(Carver& of_projected, Carver& of_heads, const AttentionParts& parts, DType dtype,
             Index tokens) {
    const AttentionShape& shape = parts.shape;
    const Index groups = parts.is_grouped ? shape.key_heads : 1;
    const Index query_width = parts.gates_output ? 0 : shape.query_width() / groups;
    const Index key_width = parts.borrows_keys() ? 0 : shape.key_width() / groups;
    const Matrix all = of_projected.matrix(dtype, tokens, groups * (query_width + 2 * key_width));
    const Matrix rows =
        Matrix::dense(all.data, dtype, tokens * groups, query_width + 2 * key_width);
    projected = {rows.column_range(0, query_width), rows.column_range(query_width, key_width),
                 rows.column_range(query_width + key_width, key_width)};
    if (parts.gates_output) {
      outputs = {of_projected.matrix(dtype, tokens, 2 * shape.query_width()), projected[keys],
                 projected[values]};
      const Matrix pairs = outputs.front().with_columns(2 * shape.head_size);
      projected[queries] = pairs.column_range(0, shape.head_size);
      gates = pairs.column_range(shape.head_size, shape.head_size);
    } else {
      outputs = parts.projections.split(all);
    }
    heads = projected;
    if (!is_staged(parts)) return;
    heads = {of_heads.matrix(dtype, tokens, shape.query_width()),
             of_heads.matrix(dtype, tokens, shape.key_width()),
             of_heads.matrix(dtype, tokens, shape.key_width())};
  }

  /// Where the stage reads, in a forward pass.
  const Matrix& source(const AttentionParts& parts, int kind) const {
    return projected[kind == values && parts.values_are_keys ? keys : kind];
  }
};

struct AttentionMemory {
  HeadMemory forward;
  Matrix attended, log_sums;
  HeadMemory backward;
  Matrix d_attended, of_kernel;
  Matrix spare;  ///< As wide as the queries, for a gate or sinks.
  Matrix sink_shares, sink_slopes;

  AttentionMemory(Carver& saved, Carver& scratch, const AttentionParts& parts,
                  Arithmetic arithmetic, Index tokens)
      : forward(parts.is_grouped ? scratch : saved, saved, parts, arithmetic.dtype, tokens),
        attended(saved.matrix(arithmetic.dtype, tokens, parts.shape.query_width())),
        log_sums(saved.matrix(DType::fp32, parts.shape.heads, tokens)),
        backward(scratch, scratch, parts, arithmetic.dtype, tokens),
        d_attended(scratch.matrix(arithmetic.dtype, tokens, parts.shape.query_width())),
        of_kernel(arithmetic.needs.carve_attention_scratch(scratch, tokens, parts.shape)) {
    if (parts.gates_output || parts.sinks >= 0)
      spare = scratch.matrix(arithmetic.dtype, tokens, parts.shape.query_width());
    if (parts.sinks < 0) return;
    sink_shares = scratch.matrix(DType::fp32, tokens, parts.shape.heads);
    sink_slopes = saved.matrix(DType::fp32, tokens, parts.shape.heads);
  }
};

const std::optional<Norm>& norm_of(const AttentionParts& parts, int kind) {
  if (kind == values) return parts.value_norm;
  return kind == queries ? parts.query_norm : parts.key_norm;
}

/// One past the last kind of head that the layer projects itself.
int own_kinds(const AttentionParts& parts) { return parts.borrows_keys() ? keys : values + 1; }

void stage(const Pass& pass, const AttentionParts& parts, const AttentionMemory& memory) {
  for (int kind = queries; kind < own_kinds(parts); ++kind) {
    const Matrix& from = memory.forward.source(parts, kind);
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
  const Heads& d_projected = memory.backward.projected;
  for (int kind = queries; kind < own_kinds(parts); ++kind) {
    const Matrix& input = memory.forward.source(parts, kind);
    const Matrix& to = d_projected[kind];
    const Matrix from = memory.backward.heads[kind].with_columns(to.columns);
    if (const std::optional<Norm>& norm = norm_of(parts, kind)) {
      norm->backward_into(pass, input, from, to);
    } else if (parts.clip) {
      pass.kernels.activate_backward(pass.space, {Activation::clamp, *parts.clip}, input, {}, from,
                                     to);
    } else {
      pass.kernels.convert(pass.space, from, to);
    }
  }
  if (!parts.values_are_keys) return;
  pass.kernels.blend(pass.space, {.source = d_projected[values], .addend = d_projected[keys]},
                     d_projected[keys]);
}

/// Rotation and the factor on scores. With a direction of -1 it is their backward pass.
void turn(const Pass& pass, const AttentionParts& parts, const Heads& heads, float direction) {
  const auto rotate = [&](const Matrix& matrix) {
    if (!parts.rotary) return;
    pass.kernels.rotate(pass.space, pass.batch.rotary_tables[*parts.rotary].angles, direction,
                        parts.shape.head_size, matrix);
  };
  if (is_staged(parts)) {
    rotate(heads[queries]);
    if (!parts.borrows_keys()) rotate(heads[keys]);
  } else {
    rotate(heads[queries].column_range(0, heads[queries].columns + heads[keys].columns));
  }
  if (parts.score_factor == 1) return;
  pass.kernels.blend(pass.space, {.source = heads[queries], .factor = parts.score_factor},
                     heads[queries]);
}

/// Calls `move(own, shared)` for the keys and for the values, if other layers use them too.
template <class Move>
void for_each_shared(const AttentionParts& parts, const Heads& heads, const Matrix& shared,
                     const Move& move) {
  if (!parts.shared_keys) return;
  const Index width = parts.shape.key_width();
  for (const int kind : {keys, values}) {
    move(heads[kind],
         shared.column_range(parts.shared_keys->column + (kind - keys) * width, width));
  }
}

/// With a row for every token and head.
Matrix by_head(const AttentionParts& parts, const Matrix& heads) {
  return heads.with_columns(heads.columns / parts.shape.heads);
}

Gating output_gating(const AttentionParts& parts, const AttentionMemory& memory) {
  return {{Activation::sigmoid}, memory.forward.gates, by_head(parts, memory.attended)};
}

void apply_sinks(const Pass& pass, const AttentionParts& parts, const AttentionMemory& memory) {
  pass.kernels.add_sinks(pass.space, {pass.weight(parts.sinks), memory.log_sums, memory.sink_shares,
                                      memory.sink_slopes});
  const Matrix output = by_head(parts, memory.attended);
  pass.kernels.gate(pass.space,
                    {{Activation::identity}, by_head(parts, memory.sink_shares), output}, output);
}

/// Each token adds its slope times the product of a head's output with its gradient.
void add_sink_gradient(const Pass& pass, const AttentionParts& parts,
                       const AttentionMemory& memory) {
  const Matrix slopes = by_head(parts, memory.sink_slopes);
  const Matrix products = by_head(parts, memory.sink_shares);
  pass.kernels.gate_backward(
      pass.space, {{Activation::identity}, slopes, by_head(parts, memory.attended)}, {},
      {by_head(parts, memory.d_attended), products, by_head(parts, memory.spare)});
  pass.kernels.gate(pass.space, {{Activation::identity}, memory.sink_slopes, memory.sink_shares},
                    memory.sink_shares);
  add_bias_gradient(pass, memory.sink_shares, parts.sinks);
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
          batch.is_full,
          parts.score_cap};
}

void attend(const Pass& pass, const AttentionParts& parts, const AttentionMemory& memory) {
  const Attention all = arguments_of(pass, parts, memory);
  const DeviceBatch& batch = pass.batch;
  const Matrix cached_keys = pass.cache.column_range(0, all.keys.columns);
  const Matrix cached_values = pass.cache.column_range(all.keys.columns, all.keys.columns);
  if (!pass.cache.empty() && !parts.borrows_keys()) {
    pass.kernels.scatter_rows(pass.space, all.keys, batch.cache_slots, cached_keys);
    pass.kernels.scatter_rows(pass.space, all.values, batch.cache_slots, cached_values);
  }
  if (batch.continues_cache) {
    return pass.kernels.cached_attention(
        pass.space,
        {all.queries, cached_keys, cached_values, all.output, all.head_size, batch.positions,
         batch.cache_slots, all.mask, all.score_cap, pass.weight(parts.sinks)});
  }
  if (batch.whole_rows) {
    attend_to_whole_rows(pass, all);
  } else {
    pass.kernels.attention(pass.space, all);
  }
  if (parts.sinks >= 0) apply_sinks(pass, parts, memory);
}

}  // namespace

MemoryNeed SelfAttention::memory_need(BatchSize size, Arithmetic arithmetic) const {
  Carver saved;
  Carver scratch;
  [[maybe_unused]] const AttentionMemory counted(saved, scratch, parts_, arithmetic, size.tokens);
  const Index workspace =
      arithmetic.needs.attention_workspace_bytes(arithmetic.dtype, size, parts_.shape,
                                                 parts_.mask) +
      (parts_.shares_prefixes ? whole_rows_scratch_bytes(arithmetic, size.tokens, parts_.shape)
                              : 0);
  const Index norm_rows =
      parts_.query_norm ? size.tokens * parts_.shape.query_width() / parts_.query_norm->columns : 0;
  Carver of_sinks;
  if (parts_.sinks >= 0)
    carve_bias_scratch(of_sinks, arithmetic.needs, size.tokens, parts_.shape.heads);
  return {saved.used(),
          scratch.used() + std::max({workspace, of_sinks.used(),
                                     parts_.projections.scratch_bytes(arithmetic, size.tokens),
                                     parts_.output.scratch_bytes(arithmetic, size.tokens),
                                     scratch_bytes_of(parts_.query_norm, arithmetic, norm_rows)})};
}

void SelfAttention::forward(Pass pass, const Matrix& x, const Matrix& addend,
                            const Matrix& y) const {
  const AttentionMemory memory(pass.saved, pass.scratch, parts_, pass.arithmetic(), x.rows);
  parts_.projections.forward(pass, x, memory.forward.outputs);
  if (is_staged(parts_)) stage(pass, parts_, memory);
  turn(pass, parts_, memory.forward.heads, 1);
  const bool borrows = parts_.borrows_keys();
  for_each_shared(
      parts_, memory.forward.heads, pass.shared, [&](const Matrix& own, const Matrix& shared) {
        pass.kernels.convert(pass.space, borrows ? shared : own, borrows ? own : shared);
      });
  attend(pass, parts_, memory);
  if (y.empty()) return;
  if (parts_.gates_output)
    pass.kernels.gate(pass.space, output_gating(parts_, memory), by_head(parts_, memory.spare));
  parts_.output.forward(pass, parts_.gates_output ? memory.spare : memory.attended, y, addend);
}

void SelfAttention::backward(Pass pass, const Matrix& x, const Matrix& dy, const Matrix& dx) const {
  const AttentionMemory memory(pass.saved, pass.scratch, parts_, pass.arithmetic(), x.rows);
  const Heads& d_heads = memory.backward.heads;
  parts_.output.input_gradient(pass, dy, memory.d_attended);
  if (parts_.gates_output) {
    const Matrix d_gated = by_head(parts_, memory.d_attended);
    pass.kernels.gate_backward(pass.space, output_gating(parts_, memory),
                               by_head(parts_, memory.spare),
                               {d_gated, memory.backward.gates, d_gated});
  }
  parts_.output.add_weight_gradients(pass, parts_.gates_output ? memory.spare : memory.attended,
                                     dy);
  if (pass.gradient(parts_.sinks).sums != nullptr) add_sink_gradient(pass, parts_, memory);
  const Attention all = arguments_of(pass, parts_, memory);
  const AttentionGradients gradients{memory.d_attended, d_heads[queries], d_heads[keys],
                                     d_heads[values], memory.of_kernel};
  if (pass.batch.whole_rows) {
    whole_rows_backward(pass, all, gradients);
  } else {
    pass.kernels.attention_backward(pass.space, all, gradients);
  }
  for_each_shared(parts_, d_heads, pass.shared_gradient,
                  [&](const Matrix& own, const Matrix& shared) {
                    pass.kernels.blend(pass.space, {.source = own, .addend = shared},
                                       parts_.borrows_keys() ? shared : own);
                  });
  turn(pass, parts_, d_heads, -1);
  if (is_staged(parts_)) stage_backward(pass, parts_, memory);
  parts_.projections.backward(pass, x, memory.backward.outputs, dx);
}

}  // namespace lockstep
