#include "model/parts/expert.hpp"

#include <algorithm>

namespace lockstep {
namespace {

struct ExpertScratch {
  Matrix up, d_up;
  Matrix activated, d_activated;
  Matrix of_bias;

  ExpertScratch(Carver& memory, const Expert& expert, DType dtype, Index rows)
      : up(memory.matrix(dtype, rows, expert.up.outputs)),
        d_up(memory.matrix(dtype, rows, expert.up.outputs)),
        activated(memory.matrix(dtype, rows, expert.down.inputs)),
        d_activated(memory.matrix(dtype, rows, expert.down.inputs)),
        of_bias(memory.matrix(DType::fp32, rows, 1)) {}
};

}  // namespace

void Expert::forward(Pass pass, const ExpertRows& rows) const {
  const ExpertScratch scratch(pass.scratch, *this, pass.dtype, rows.input.rows);
  const Matrix& inner = rows.up.empty() ? scratch.up : rows.up;
  up.forward(pass, rows.input, inner);
  nonlinearity.forward(pass, {inner}, scratch.activated);
  down.forward(pass, scratch.activated, rows.result);
}

// A weight's gradient is the product of the output with its gradient. Taken before the last layer,
// it needs no output kept or recomputed.
void Expert::backward(Pass pass, const ExpertRows& rows) const {
  const ExpertScratch scratch(pass.scratch, *this, pass.dtype, rows.input.rows);
  const Matrix& inner = rows.up.empty() ? scratch.up : rows.up;
  const Matrix& dy = rows.d_output;
  const auto weighted = [&](const Matrix& values) {
    return Gating{{Activation::identity}, rows.weights, values};
  };
  if (rows.up.empty()) up.forward(pass, rows.input, inner);
  nonlinearity.forward(pass, {inner}, scratch.activated);
  down.input_gradient(pass, dy, scratch.d_activated);
  pass.kernels.gate_backward(pass.space, weighted(scratch.activated), {},
                             {scratch.d_activated, rows.d_weights, scratch.d_activated});
  if (down.bias >= 0) {
    const Matrix biases{pass.weight(down.bias).data, dy.dtype, dy.rows, dy.columns, 0};
    pass.kernels.gate_backward(pass.space, weighted(biases), {}, {dy, scratch.of_bias, dy});
    pass.kernels.blend(pass.space, {.source = scratch.of_bias, .addend = rows.d_weights},
                       rows.d_weights);
  } else {
    pass.kernels.gate(pass.space, weighted(dy), dy);
  }
  down.add_weight_gradients(pass, scratch.activated, dy);
  nonlinearity.backward(pass, {inner}, scratch.activated, scratch.d_activated, {scratch.d_up});
  up.add_weight_gradients(pass, rows.input, scratch.d_up);
  up.input_gradient(pass, scratch.d_up, rows.result);
}

Index Expert::scratch_bytes(Arithmetic arithmetic, Index rows) const {
  Carver counter;
  [[maybe_unused]] const ExpertScratch counted(counter, *this, arithmetic.dtype, rows);
  return counter.used() +
         std::max(up.scratch_bytes(arithmetic, rows), down.scratch_bytes(arithmetic, rows));
}

}  // namespace lockstep
