#include "model/parts/self_attention.hpp"
#include "model/parts/attention_sinks.hpp"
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
  Matrix attended;
  HeadMemory backward;
  Matrix d_attended;
  Matrix spare;  ///< As wide as the queries, for a gate or sinks.
  Matrix log_sums, of_kernel, sink_shares, sink_slopes;  ///< A chunk has none of these.
  Matrix key_sums;                                       ///< Only a chunk has it.

  AttentionMemory(const MixerMemory& in, const AttentionParts& parts, Arithmetic arithmetic,
                  Index tokens)
      : forward(keeps_projected(parts, arithmetic) ? in.lasting : in.scratch,
                in.of_mixing(arithmetic), parts, arithmetic.dtype, tokens),
        attended(
            in.of_mixing(arithmetic).matrix(arithmetic.dtype, tokens, parts.shape.query_width())),
        backward(parts.gates_output ? in.carried : in.scratch, in.scratch, parts, arithmetic.dtype,
                 tokens),
        d_attended(in.scratch.matrix(arithmetic.dtype, tokens, parts.shape.query_width())) {
    if (parts.gates_output || parts.sinks >= 0)
      spare = in.scratch.matrix(arithmetic.dtype, tokens, parts.shape.query_width());
    if (arithmetic.is_chunked) {
      key_sums = in.scratch.matrix(DType::fp32, tokens, 2 * parts.shape.head_size);
      return;
    }
    log_sums = in.saved.matrix(DType::fp32, parts.shape.heads, tokens);
    of_kernel = arithmetic.needs.carve_attention_scratch(in.scratch, tokens, parts.shape);
    if (parts.sinks < 0) return;
    sink_shares = in.scratch.matrix(DType::fp32, tokens, parts.shape.heads);
    sink_slopes = in.saved.matrix(DType::fp32, tokens, parts.shape.heads);
  }

  static AttentionMemory of(Pass& pass, const AttentionParts& parts) {
    return MixerMemory::of(pass, [&](const MixerMemory& in) {
      return AttentionMemory(in, parts, pass.arithmetic(), pass.batch.size.tokens);
    });
  }

  /// A chunk needs it again only for its stage.
  static bool keeps_projected(const AttentionParts& parts, Arithmetic arithmetic) {
    return !parts.is_grouped && (is_staged(parts) || !arithmetic.is_chunked);
  }

  SinkRows sinks(const AttentionParts& parts) const {
    return {parts.sinks, 0, log_sums, attended, sink_shares, sink_slopes};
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

void attend(const Pass& pass, const AttentionParts& parts, const AttentionMemory& memory) {
  const Attention all =
      parts.arguments(pass, memory.forward.heads, memory.attended, memory.log_sums);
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
  attend_to_rows(pass, all);
  if (parts.sinks >= 0) memory.sinks(parts).apply(pass);
}

void attend_backward(const Pass& pass, const AttentionParts& parts, const AttentionMemory& memory) {
  const Heads& d_heads = memory.backward.heads;
  memory.sinks(parts).add_gradient(pass, memory.d_attended, memory.spare);
  attend_to_rows_backward(
      pass, parts.arguments(pass, memory.forward.heads, memory.attended, memory.log_sums),
      {memory.d_attended, d_heads[queries], d_heads[keys], d_heads[values], memory.of_kernel});
}

void project(const Pass& pass, const AttentionParts& parts, const AttentionMemory& memory,
             const Matrix& x) {
  parts.projections.forward(pass, x, memory.forward.outputs);
  if (is_staged(parts)) stage(pass, parts, memory);
  turn(pass, parts, memory.forward.heads, 1);
  const bool borrows = parts.borrows_keys();
  for_each_shared(
      parts, memory.forward.heads, pass.shared, [&](const Matrix& own, const Matrix& shared) {
        pass.kernels.convert(pass.space, borrows ? shared : own, borrows ? own : shared);
      });
}

void project_backward(const Pass& pass, const AttentionParts& parts, const AttentionMemory& memory,
                      const Matrix& x, const Matrix& dx) {
  const Heads& d_heads = memory.backward.heads;
  for_each_shared(parts, d_heads, pass.shared_gradient,
                  [&](const Matrix& own, const Matrix& shared) {
                    pass.kernels.blend(pass.space, {.source = own, .addend = shared},
                                       parts.borrows_keys() ? shared : own);
                  });
  turn(pass, parts, d_heads, -1);
  if (is_staged(parts)) stage_backward(pass, parts, memory);
  parts.projections.backward(pass, x, memory.backward.outputs, dx);
}

void output_backward(const Pass& pass, const AttentionParts& parts, const AttentionMemory& memory,
                     const Matrix& dy) {
  if (pass.half != nullptr) receive_output(pass, memory.attended);
  parts.output.input_gradient(pass, dy, memory.d_attended);
  if (parts.gates_output) {
    const Matrix d_gated = by_head(parts, memory.d_attended);
    pass.kernels.gate_backward(pass.space, output_gating(parts, memory),
                               by_head(parts, memory.spare),
                               {d_gated, memory.backward.gates, d_gated});
  }
  parts.output.add_weight_gradients(pass, parts.gates_output ? memory.spare : memory.attended, dy);
}

}  // namespace

Attention AttentionParts::arguments(const Pass& pass, const std::array<Matrix, 3>& heads,
                                    const Matrix& attended, const Matrix& log_sums) const {
  const DeviceBatch& batch = pass.batch;
  return {heads[queries],
          heads[keys],
          heads[values],
          attended,
          log_sums,
          shape.head_size,
          batch.size.rows,
          batch.row_starts,
          batch.size.longest_row,
          pass.scratch,
          mask,
          dropout.by_token(pass),
          batch.row_starts_on_host,
          batch.is_full,
          score_cap};
}

MemoryNeed SelfAttention::memory_need(BatchSize size, Arithmetic arithmetic) const {
  MemoryNeed need = MixerMemory::need(arithmetic, [&](const MixerMemory& in) {
    return AttentionMemory(in, parts_, arithmetic, size.tokens);
  });
  Index workspace = 0;
  if (!arithmetic.is_chunked) {
    workspace = arithmetic.needs.attention_workspace_bytes(arithmetic.dtype, size, parts_.shape,
                                                           parts_.mask);
    if (parts_.shares_prefixes)
      workspace += whole_rows_scratch_bytes(arithmetic, size.tokens, parts_.shape);
  }
  const Index norm_rows =
      parts_.query_norm ? size.tokens * parts_.shape.query_width() / parts_.query_norm->columns : 0;
  Carver of_sinks;
  if (parts_.sinks >= 0)
    carve_bias_scratch(of_sinks, arithmetic.needs, size.tokens, parts_.shape.heads);
  need.scratch += std::max({workspace, of_sinks.used(),
                            parts_.projections.scratch_bytes(arithmetic, size.tokens),
                            parts_.output.scratch_bytes(arithmetic, size.tokens),
                            scratch_bytes_of(parts_.query_norm, arithmetic, norm_rows)});
  return need;
}

void SelfAttention::forward(Pass pass, const Matrix& x, const Matrix& addend,
                            const Matrix& y) const {
  const AttentionMemory memory = AttentionMemory::of(pass, parts_);
  if (includes(pass, ChunkHalf::before_mixing)) project(pass, parts_, memory, x);
  if (!includes(pass, ChunkHalf::after_mixing)) return send_heads(pass, memory.forward.heads);
  pass.half == nullptr ? attend(pass, parts_, memory) : receive_output(pass, memory.attended);
  if (y.empty()) return;
  if (parts_.gates_output)
    pass.kernels.gate(pass.space, output_gating(parts_, memory), by_head(parts_, memory.spare));
  parts_.output.forward(pass, parts_.gates_output ? memory.spare : memory.attended, y, addend);
}

void SelfAttention::backward(Pass pass, const Matrix& x, const Matrix& dy, const Matrix& dx) const {
  const AttentionMemory memory = AttentionMemory::of(pass, parts_);
  if (includes(pass, ChunkHalf::after_mixing)) output_backward(pass, parts_, memory, dy);
  if (!includes(pass, ChunkHalf::before_mixing))
    return send_output_gradient(pass, memory.d_attended);
  pass.half == nullptr ? attend_backward(pass, parts_, memory)
                       : receive_gradients(pass, memory.backward.heads, memory.key_sums);
  project_backward(pass, parts_, memory, x, dx);
}

}  // namespace lockstep
