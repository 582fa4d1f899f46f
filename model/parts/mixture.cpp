#include "model/parts/mixture.hpp"

#include <algorithm>

namespace lockstep {
namespace {

/// For a dense network whose output is worked on before it is added.
struct NetworkMemory {
  Matrix output, gate;
  Matrix wide, d_output, d_gate;

  NetworkMemory(Carver& saved, Carver& scratch, DType dtype, Index tokens, Index hidden)
      : output(saved.matrix(DType::fp32, tokens, hidden)),
        gate(saved.matrix(dtype, tokens, 1)),
        wide(scratch.matrix(DType::fp32, tokens, hidden)),
        d_output(scratch.matrix(dtype, tokens, hidden)),
        d_gate(scratch.matrix(dtype, tokens, 1)) {}

  NetworkMemory(Pass& pass, const Matrix& x)
      : NetworkMemory(pass.saved, pass.scratch, pass.dtype, x.rows, x.columns) {}

  Gating gating() const { return {{Activation::sigmoid}, gate, output}; }

  static MemoryNeed need(const Sublayer& network, BatchSize size, Arithmetic arithmetic,
                         Index hidden, Index other_scratch) {
    Carver saved;
    Carver scratch;
    [[maybe_unused]] const NetworkMemory counted(saved, scratch, arithmetic.dtype, size.tokens,
                                                 hidden);
    const MemoryNeed inner = network.memory_need(size, arithmetic);
    return {saved.used() + inner.saved, scratch.used() + std::max(inner.scratch, other_scratch)};
  }
};

}  // namespace

MemoryNeed ExpertMixture::memory_need(BatchSize size, Arithmetic arithmetic) const {
  const Index of_router = router_.scratch_bytes(arithmetic, size.tokens);
  if (!shared_.network) return {0, of_router};
  return NetworkMemory::need(
      *shared_.network, size, arithmetic, router_.scores.inputs,
      std::max(of_router, shared_.gate.scratch_bytes(arithmetic, size.tokens)));
}

void ExpertMixture::forward(Pass pass, const Matrix& x, const Matrix& addend,
                            const Matrix& y) const {
  if (!y.empty()) {
    pass.kernels.convert(pass.space, x, pass.routing->input);
    router_.forward(pass, x);
  }
  if (!shared_.network) {
    if (!y.empty()) pass.kernels.convert(pass.space, addend, y);
    return;
  }
  const NetworkMemory memory(pass, x);
  shared_.network->forward(pass, x, {}, memory.output);
  shared_.gate.forward(pass, x, memory.gate);
  if (y.empty()) return;
  pass.kernels.gate(pass.space, memory.gating(), memory.wide);
  pass.kernels.blend(pass.space, {.source = memory.wide, .addend = addend}, y);
}

void ExpertMixture::backward(Pass pass, const Matrix& x, const Matrix& dy, const Matrix& dx) const {
  if (shared_.network) {
    const NetworkMemory memory(pass, x);
    pass.kernels.gate_backward(pass.space, memory.gating(), {},
                               {dy, memory.d_gate, memory.d_output});
    shared_.network->backward(pass, x, memory.d_output, dx);
    shared_.gate.add_weight_gradients(pass, x, memory.d_gate);
    shared_.gate.input_gradient(pass, memory.d_gate, dx, dx);
  }
  router_.backward(pass, x, dx, shared_.network ? dx : Matrix{});
  pass.kernels.blend(pass.space, {.source = pass.routing->d_input, .addend = dx}, dx);
}

MemoryNeed BesideExperts::memory_need(BatchSize size, Arithmetic arithmetic) const {
  return NetworkMemory::need(*network_, size, arithmetic, of_network_.columns,
                             of_network_.scratch_bytes(arithmetic, size.tokens));
}

void BesideExperts::forward(Pass pass, const Matrix& x, const Matrix& addend,
                            const Matrix& y) const {
  const NetworkMemory memory(pass, x);
  network_->forward(pass, x, {}, memory.output);
  if (y.empty()) return;
  of_network_.forward(pass, memory.output, memory.wide);
  pass.kernels.blend(pass.space, {.source = memory.wide, .addend = addend}, y);
  of_experts_.forward(pass, pass.branch, memory.wide);
  pass.kernels.blend(pass.space, {.source = memory.wide, .addend = y}, y);
}

void BesideExperts::backward(Pass pass, const Matrix& x, const Matrix& dy, const Matrix& dx) const {
  const NetworkMemory memory(pass, x);
  of_experts_.backward_into(pass, pass.branch, dy, pass.branch_gradient);
  of_network_.backward_into(pass, memory.output, dy, memory.d_output);
  network_->backward(pass, x, memory.d_output, dx);
}

}  // namespace lockstep
