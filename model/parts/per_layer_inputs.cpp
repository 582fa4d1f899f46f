#include "model/parts/per_layer_inputs.hpp"

#include <algorithm>

namespace lockstep {
namespace {

struct PerLayerScratch {
  Matrix x, projected, d_projected, wide;

  PerLayerScratch(Carver& memory, const Linear& projection, DType dtype, Index tokens)
      : x(carve_rounded(memory, dtype, tokens, projection.inputs)),
        projected(memory.matrix(dtype, tokens, projection.outputs)),
        d_projected(memory.matrix(dtype, tokens, projection.outputs)),
        wide(memory.matrix(DType::fp32, tokens, projection.outputs)) {}
};

struct GateMemory {
  Matrix gate;
  Matrix gated, d_gated, d_gate;

  GateMemory(Carver& saved, Carver& scratch, DType dtype, Index tokens, Index width)
      : gate(saved.matrix(dtype, tokens, width)),
        gated(scratch.matrix(dtype, tokens, width)),
        d_gated(scratch.matrix(dtype, tokens, width)),
        d_gate(scratch.matrix(dtype, tokens, width)) {}
};

}  // namespace

void PerLayerInputs::forward(Pass pass, const Matrix& embedded) const {
  const PerLayerScratch scratch(pass.scratch, projection, pass.dtype, embedded.rows);
  const Matrix out = pass.shared.column_range(0, projection.outputs);
  projection.forward(pass, rounded(pass, embedded, scratch.x), scratch.projected);
  norm.forward(pass, scratch.projected, out);
  pass.kernels.gather_rows(pass.space, pass.weight(table), pass.batch.tokens, scratch.wide);
  pass.kernels.blend(pass.space, {.source = scratch.wide, .factor = factor, .addend = out}, out);
  pass.kernels.blend(pass.space, {.source = out, .factor = inverse_sqrt_two}, out);
}

void PerLayerInputs::backward(Pass pass, const Matrix& embedded, const Matrix& gradient) const {
  const PerLayerScratch scratch(pass.scratch, projection, pass.dtype, embedded.rows);
  const Matrix d_out = pass.shared_gradient.column_range(0, projection.outputs);
  const Matrix x = rounded(pass, embedded, scratch.x);
  pass.kernels.blend(pass.space, {.source = d_out, .factor = inverse_sqrt_two}, scratch.wide);
  projection.forward(pass, x, scratch.projected);
  norm.backward_into(pass, scratch.projected, scratch.wide, scratch.d_projected);
  projection.add_weight_gradients(pass, x, scratch.d_projected);
  projection.input_gradient(pass, scratch.d_projected, gradient, gradient);
  if (pass.gradient(table).sums == nullptr) return;
  pass.kernels.blend(pass.space, {.source = scratch.wide, .factor = factor}, scratch.wide);
  pass.kernels.add_embedding_gradient(pass.space, scratch.wide, pass.batch.tokens, padding_token,
                                      pass.gradient(table));
}

Index PerLayerInputs::scratch_bytes(Arithmetic arithmetic, Index tokens) const {
  Carver counter;
  [[maybe_unused]] const PerLayerScratch counted(counter, projection, arithmetic.dtype, tokens);
  return counter.used() +
         std::max(projection.scratch_bytes(arithmetic, tokens),
                  norm.scratch_bytes(arithmetic, tokens * projection.outputs / norm.columns));
}

MemoryNeed PerLayerGate::memory_need(BatchSize size, Arithmetic arithmetic) const {
  Carver saved;
  Carver scratch;
  [[maybe_unused]] const GateMemory counted(saved, scratch, arithmetic.dtype, size.tokens,
                                            gate_.outputs);
  return {saved.used(),
          scratch.used() + std::max(gate_.scratch_bytes(arithmetic, size.tokens),
                                    projection_.scratch_bytes(arithmetic, size.tokens))};
}

void PerLayerGate::forward(Pass pass, const Matrix& x, const Matrix& addend,
                           const Matrix& y) const {
  const GateMemory memory(pass.saved, pass.scratch, pass.dtype, x.rows, gate_.outputs);
  gate_.forward(pass, x, memory.gate);
  if (y.empty()) return;
  pass.kernels.gate(pass.space, {activation_, memory.gate, own(pass.shared)}, memory.gated);
  projection_.forward(pass, memory.gated, y, addend);
}

void PerLayerGate::backward(Pass pass, const Matrix& x, const Matrix& dy, const Matrix& dx) const {
  const GateMemory memory(pass.saved, pass.scratch, pass.dtype, x.rows, gate_.outputs);
  projection_.input_gradient(pass, dy, memory.d_gated);
  pass.kernels.gate_backward(pass.space, {activation_, memory.gate, own(pass.shared)}, memory.gated,
                             {memory.d_gated, memory.d_gate, own(pass.shared_gradient)});
  projection_.add_weight_gradients(pass, memory.gated, dy);
  gate_.add_weight_gradients(pass, x, memory.d_gate);
  gate_.input_gradient(pass, memory.d_gate, dx);
}

}  // namespace lockstep
