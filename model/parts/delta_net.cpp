#include "model/parts/delta_net.hpp"

#include <algorithm>
#include <optional>

#include "model/parts/delta_heads.hpp"

namespace lockstep {
namespace {

/// The matrices of a leg of inputs. The gates stay with their chunk.
constexpr std::array mixed_parts{of_values, of_queries, of_keys, of_strengths, of_times};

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

struct DeltaMemory {
  Projected projected, d_projected;
  Matrix read;
  Matrix normed, gated, d_gated, d_normed;
  std::optional<DeltaHeads> heads;  ///< A chunk has none.

  DeltaMemory(const MixerMemory& in, const DeltaNetParts& net, Arithmetic arithmetic, Index tokens)
      : projected(in.lasting, in.scratch, net, arithmetic.dtype, tokens),
        d_projected(in.carried, in.scratch, net, arithmetic.dtype, tokens),
        read(in.of_mixing(arithmetic).matrix(arithmetic.dtype, tokens, net.shape.value_width())) {
    for (Matrix* each : {&normed, &gated, &d_gated, &d_normed})
      *each = in.scratch.matrix(arithmetic.dtype, tokens, net.shape.value_width());
    if (arithmetic.is_chunked) return;
    heads.emplace(in.saved, in.scratch, net, HeadRange{0, net.shape.key_heads}, arithmetic.dtype,
                  tokens);
  }

  static DeltaMemory of(Pass& pass, const DeltaNetParts& net) {
    return MixerMemory::of(pass, [&](const MixerMemory& in) {
      return DeltaMemory(in, net, pass.arithmetic(), pass.batch.size.tokens);
    });
  }
};

DeltaParts parts_in(const LegRows& rows) {
  DeltaParts parts;
  for (std::size_t i = 0; i < mixed_parts.size(); ++i) parts[mixed_parts[i]] = rows.matrices[i];
  return parts;
}

/// Copies between a chunk's parts and those of the heads' owners.
void copy_mixed_parts(const Pass& pass, const DeltaParts& parts, bool to_heads) {
  for (const auto& [own, matrices] : to_heads ? pass.half->leaving : pass.half->arrived) {
    for (std::size_t i = 0; i < mixed_parts.size(); ++i) {
      const Matrix& theirs = matrices[i];
      const Matrix ours = parts[mixed_parts[i]].column_range(theirs.columns / own.count * own.first,
                                                             theirs.columns);
      pass.kernels.convert(pass.space, to_heads ? ours : theirs, to_heads ? theirs : ours);
    }
  }
}

}  // namespace

MemoryNeed DeltaNet::memory_need(BatchSize size, Arithmetic arithmetic) const {
  const Index tokens = size.tokens;
  Index of_heads = 0;
  MemoryNeed need = MixerMemory::need(arithmetic, [&](const MixerMemory& in) {
    const DeltaMemory counted(in, parts_, arithmetic, tokens);
    if (counted.heads) of_heads = counted.heads.value().scratch_bytes(arithmetic);
  });
  need.scratch +=
      std::max({of_heads, parts_.projections.scratch_bytes(arithmetic, tokens),
                parts_.output.scratch_bytes(arithmetic, tokens),
                parts_.norm.scratch_bytes(arithmetic, tokens * parts_.shape.value_heads)});
  return need;
}

CacheNeed DeltaNet::cache_need() const {
  const DeltaShape& shape = parts_.shape;
  return {.state_floats = convolved_width(shape) * (Convolution::most_taps - 1) +
                          shape.value_heads * shape.state_size()};
}

void DeltaNet::forward(Pass pass, const Matrix& x, const Matrix& addend, const Matrix& y) const {
  const DeltaMemory memory = DeltaMemory::of(pass, parts_);
  const DeltaParts& parts = memory.projected.parts;
  if (includes(pass, ChunkHalf::before_mixing)) {
    parts_.projections.forward(pass, x, memory.projected.outputs);
    memory.projected.regroup(pass, false);
  }
  if (!includes(pass, ChunkHalf::after_mixing)) return copy_mixed_parts(pass, parts, true);
  memory.heads ? memory.heads.value().forward(pass, parts, memory.read)
               : receive_output(pass, memory.read);
  if (y.empty()) return;
  parts_.norm.forward(pass, memory.read, memory.normed);
  pass.kernels.swiglu(pass.space, parts[of_gates], memory.normed, memory.gated);
  parts_.output.forward(pass, memory.gated, y, addend);
}

void DeltaNet::backward(Pass pass, const Matrix& x, const Matrix& dy, const Matrix& dx) const {
  const DeltaMemory memory = DeltaMemory::of(pass, parts_);
  const DeltaParts& parts = memory.projected.parts;
  const DeltaParts& d_parts = memory.d_projected.parts;
  const Matrix& d_read = memory.d_gated;
  if (includes(pass, ChunkHalf::after_mixing)) {
    if (!memory.heads) receive_output(pass, memory.read);
    parts_.output.input_gradient(pass, dy, memory.d_gated);
    parts_.norm.forward(pass, memory.read, memory.normed);
    pass.kernels.swiglu_backward(pass.space, parts[of_gates], memory.normed, memory.gated,
                                 memory.d_gated, d_parts[of_gates], memory.d_normed);
    parts_.output.add_weight_gradients(pass, memory.gated, dy);
    parts_.norm.backward_into(pass, memory.read, memory.d_normed, d_read);
  }
  if (!includes(pass, ChunkHalf::before_mixing)) return send_output_gradient(pass, d_read);
  memory.heads ? memory.heads.value().backward(pass, parts, memory.read, d_read, d_parts)
               : copy_mixed_parts(pass, d_parts, false);
  memory.d_projected.regroup(pass, true);
  parts_.projections.backward(pass, x, memory.d_projected.outputs, dx);
}

std::vector<Mixer::Columns> DeltaNet::columns(Leg leg, HeadRange own, DType dtype) const {
  const auto widths = part_widths(DeltaHeads::shape_of(parts_, own));
  if (leg == Leg::outputs || leg == Leg::output_gradients) return {{dtype, widths[of_values]}};
  std::vector<Columns> all;
  all.reserve(mixed_parts.size());
  for (const DeltaPart part : mixed_parts) all.push_back({dtype, widths[part]});
  return all;
}

MemoryNeed DeltaNet::mixing_need(BatchSize size, HeadRange own, Arithmetic arithmetic) const {
  Carver saved;
  Carver scratch;
  const DeltaHeads counted(saved, scratch, parts_, own, arithmetic.dtype, size.tokens);
  return {saved.used(), scratch.used() + counted.scratch_bytes(arithmetic)};
}

void DeltaNet::mix(Pass pass, const Mixing& mixing) const {
  const DeltaHeads own(pass.saved, pass.scratch, parts_, mixing.heads(), pass.dtype,
                       pass.batch.size.tokens);
  own.forward(pass, parts_in(mixing.rows(Leg::inputs)), mixing(Leg::outputs));
}

void DeltaNet::mix_backward(Pass pass, const Mixing& mixing) const {
  const DeltaHeads own(pass.saved, pass.scratch, parts_, mixing.heads(), pass.dtype,
                       pass.batch.size.tokens);
  own.backward(pass, parts_in(mixing.rows(Leg::inputs)), mixing(Leg::outputs),
               mixing(Leg::output_gradients), parts_in(mixing.rows(Leg::input_gradients)));
}

}  // namespace lockstep
