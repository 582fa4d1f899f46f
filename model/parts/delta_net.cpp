#include "model/parts/delta_net.hpp"

#include <algorithm>
#include <array>

#include "model/parts/bias.hpp"

namespace lockstep {
namespace {

/// The parts of what the projections write.
enum DeltaPart { of_queries, of_keys, of_values, of_gates, of_strengths, of_times, part_count };
using DeltaParts = std::array<Matrix, part_count>;

std::array<Index, part_count> part_widths(const DeltaShape& shape) {
  return {shape.key_width(),   shape.key_width(), shape.value_width(),
          shape.value_width(), shape.value_heads, shape.value_heads};
}

Index convolved_width(const DeltaShape& shape) {
  return 2 * shape.key_width() + shape.value_width();
}

/// What the projections write, or else its gradient.
struct Projected {
  std::vector<Matrix> outputs;  ///< By layer.
  DeltaParts parts;
  DeltaParts
      grouped;  ///< If there are groups: the same in `outputs`, a row per token and key head.

  Projected(Carver& of_parts, Carver& scratch, const DeltaNetParts& net, DType dtype,
            Index tokens) {
    const auto widths = part_widths(net.shape);
    if (!net.is_grouped) {
      const Matrix all = of_parts.matrix(dtype, tokens, net.projections.outputs());
      outputs = net.projections.split(all);
      for (Index part = 0, first = 0; part < part_count; first += widths[part++]) {
        parts[part] = all.column_range(first, widths[part]);
      }
      return;
    }
    const Index groups = net.shape.key_heads;
    int part = 0;
    for (const Linear& layer : net.projections.layers) {
      const Matrix rows = outputs.emplace_back(scratch.matrix(dtype, tokens, layer.outputs))
                              .with_columns(layer.outputs / groups);
      for (Index first = 0; first < rows.columns; first += widths[part++] / groups) {
        grouped[part] = rows.column_range(first, widths[part] / groups);
        parts[part] = of_parts.matrix(dtype, tokens, widths[part]);
      }
    }
  }

  /// Copies between the parts and their groups.
  void regroup(const Pass& pass, bool into_groups) const {
    for (int part = 0; part < part_count && !grouped.front().empty(); ++part) {
      const Matrix own = parts[part].with_columns(grouped[part].columns);
      pass.kernels.convert(pass.space, into_groups ? own : grouped[part],
                           into_groups ? grouped[part] : own);
    }
  }
};

/// Queries, keys and values after the convolution, and the first two after their norm.
struct DeltaHeads {
  std::array<Matrix, 3> convolved;
  std::array<Matrix, 2> normed;

  DeltaHeads(Carver& memory, const DeltaShape& shape, DType dtype, Index tokens) {
    const auto widths = part_widths(shape);
    for (const int part : {of_queries, of_keys, of_values})
      convolved[part] = memory.matrix(dtype, tokens, widths[part]);
    for (Matrix& heads : normed) heads = memory.matrix(dtype, tokens, shape.key_width());
  }
};

/// The convolution and the norms are cheaper to repeat than to keep.
struct DeltaMemory {
  Projected projected, d_projected;
  DeltaHeads heads, d_heads;
  Matrix read, chunk_states;
  Matrix normed, gated, d_gated, d_normed;
  Matrix d_log_rates, d_time_biases, strips, of_kernel;

  DeltaMemory(Carver& saved, Carver& scratch, const DeltaNetParts& net, DType dtype, Index tokens)
      : projected(saved, scratch, net, dtype, tokens),
        d_projected(scratch, scratch, net, dtype, tokens),
        heads(scratch, net.shape, dtype, tokens),
        d_heads(scratch, net.shape, dtype, tokens) {
    const DeltaShape& shape = net.shape;
    read = saved.matrix(dtype, tokens, shape.value_width());
    chunk_states = saved.matrix(DType::fp32, tokens / DeltaRule::chunk,
                                shape.value_heads * shape.state_size());
    for (Matrix* each : {&normed, &gated, &d_gated, &d_normed})
      *each = scratch.matrix(dtype, tokens, shape.value_width());
    for (Matrix* each : {&d_log_rates, &d_time_biases})
      *each = scratch.matrix(DType::fp32, tokens, shape.value_heads);
    strips = scratch.matrix(DType::fp32, ceil_div(tokens, Convolution::strip),
                            convolved_width(shape) * net.taps);
    of_kernel = scratch.matrix(DType::fp32, tokens, shape.scratch_columns());
  }
};

/// With this epsilon it is transformers' `l2norm`, but for a factor that the delta rule applies.
Norm length_norm(const DeltaShape& shape) {
  return {shape.key_size, 1e-6F / static_cast<float>(shape.key_size)};
}

RowBounds rows_of(const Pass& pass) { return {pass.batch.size.rows, pass.batch.row_starts}; }

Carried carried_columns(const Pass& pass, Index first, Index count) {
  if (pass.states.empty()) return {};
  return {pass.states.column_range(first, count), pass.batch.sequences, pass.batch.continues_cache};
}

/// Calls `visit(part, convolution, first column)` for the queries, the keys and the values.
template <class Visit>
void for_each_convolution(const Pass& pass, const DeltaNetParts& net, const DeltaMemory& memory,
                          const Visit& visit) {
  Index first = 0;
  for (const int part : {of_queries, of_keys, of_values}) {
    const Matrix& input = memory.projected.parts[part];
    visit(part,
          Convolution{input, pass.weight(net.convolution).row_range(first, input.columns),
                      pass.batch.positions},
          first);
    first += input.columns;
  }
}

/// Computes the heads that the delta rule takes.
DeltaRule prepare_rule(const Pass& pass, const DeltaNetParts& net, const DeltaMemory& memory) {
  constexpr Index kept = Convolution::most_taps - 1;
  const DeltaHeads& heads = memory.heads;
  for_each_convolution(
      pass, net, memory, [&](int part, const Convolution& convolution, Index first) {
        const Matrix& out = heads.convolved[part];
        const Carried history = carried_columns(pass, first * kept, out.columns * kept);
        if (!history.continues) pass.kernels.convolve(pass.space, convolution, out);
        if (!history.states.empty())
          pass.kernels.carry_convolution(pass.space, convolution, rows_of(pass), history, out);
        if (part != of_values) length_norm(net.shape).forward(pass, out, heads.normed[part]);
      });
  const DeltaParts& parts = memory.projected.parts;
  return {net.shape,
          heads.normed[of_queries],
          heads.normed[of_keys],
          heads.convolved[of_values],
          parts[of_times],
          parts[of_strengths],
          pass.weight(net.log_rates),
          pass.weight(net.time_biases),
          rows_of(pass),
          memory.read,
          pass.states.empty() ? memory.chunk_states : Matrix{},
          carried_columns(pass, convolved_width(net.shape) * kept, memory.chunk_states.columns)};
}

}  // namespace

MemoryNeed DeltaNet::memory_need(BatchSize size, Arithmetic arithmetic) const {
  Carver saved;
  Carver scratch;
  const Index tokens = size.tokens;
  const DeltaShape& shape = parts_.shape;
  const DeltaMemory counted(saved, scratch, parts_, arithmetic.dtype, tokens);
  Carver of_sums;
  carve_bias_scratch(of_sums, arithmetic.needs, counted.strips.rows, counted.strips.columns);
  carve_bias_scratch(of_sums, arithmetic.needs, tokens, shape.value_heads);
  return {saved.used(),
          scratch.used() +
              std::max({of_sums.used(), parts_.projections.scratch_bytes(arithmetic, tokens),
                        parts_.output.scratch_bytes(arithmetic, tokens),
                        parts_.norm.scratch_bytes(arithmetic, tokens * shape.value_heads),
                        length_norm(shape).scratch_bytes(arithmetic, tokens * shape.key_heads)})};
}

CacheNeed DeltaNet::cache_need() const {
  const DeltaShape& shape = parts_.shape;
  return {.state_floats = convolved_width(shape) * (Convolution::most_taps - 1) +
                          shape.value_heads * shape.state_size()};
}

void DeltaNet::forward(Pass pass, const Matrix& x, const Matrix& addend, const Matrix& y) const {
  const DeltaMemory memory(pass.saved, pass.scratch, parts_, pass.dtype, x.rows);
  parts_.projections.forward(pass, x, memory.projected.outputs);
  memory.projected.regroup(pass, false);
  pass.kernels.delta_rule(pass.space, prepare_rule(pass, parts_, memory));
  if (y.empty()) return;
  parts_.norm.forward(pass, memory.read, memory.normed);
  pass.kernels.swiglu(pass.space, memory.projected.parts[of_gates], memory.normed, memory.gated);
  parts_.output.forward(pass, memory.gated, y, addend);
}

void DeltaNet::backward(Pass pass, const Matrix& x, const Matrix& dy, const Matrix& dx) const {
  const DeltaMemory memory(pass.saved, pass.scratch, parts_, pass.dtype, x.rows);
  const DeltaParts& d_parts = memory.d_projected.parts;
  const DeltaHeads& d_heads = memory.d_heads;
  parts_.output.input_gradient(pass, dy, memory.d_gated);
  parts_.norm.forward(pass, memory.read, memory.normed);
  pass.kernels.swiglu_backward(pass.space, memory.projected.parts[of_gates], memory.normed,
                               memory.gated, memory.d_gated, d_parts[of_gates], memory.d_normed);
  parts_.output.add_weight_gradients(pass, memory.gated, dy);
  const Matrix& d_read = memory.d_gated;
  parts_.norm.backward_into(pass, memory.read, memory.d_normed, d_read);

  pass.kernels.delta_rule_backward(
      pass.space, prepare_rule(pass, parts_, memory),
      {d_read, d_heads.normed[of_queries], d_heads.normed[of_keys], d_heads.convolved[of_values],
       d_parts[of_times], d_parts[of_strengths], memory.d_log_rates, memory.d_time_biases,
       memory.of_kernel});
  for_each_convolution(
      pass, parts_, memory, [&](int part, const Convolution& convolution, Index first) {
        if (part != of_values) {
          length_norm(parts_.shape)
              .backward_into(pass, memory.heads.convolved[part], d_heads.normed[part],
                             d_heads.convolved[part]);
        }
        const Matrix strips =
            memory.strips.column_range(first * parts_.taps, d_parts[part].columns * parts_.taps);
        pass.kernels.convolve_backward(pass.space, convolution,
                                       {d_heads.convolved[part], d_parts[part], strips});
      });
  if (pass.gradient(parts_.convolution).sums != nullptr) {
    add_bias_gradient(pass, memory.strips, parts_.convolution);
    add_bias_gradient(pass, memory.d_log_rates, parts_.log_rates);
    add_bias_gradient(pass, memory.d_time_biases, parts_.time_biases);
  }
  memory.d_projected.regroup(pass, true);
  parts_.projections.backward(pass, x, memory.d_projected.outputs, dx);
}

}  // namespace lockstep
