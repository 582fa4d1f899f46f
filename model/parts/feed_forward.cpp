#include "model/parts/feed_forward.hpp"

namespace lockstep {

/// Only the results of `up` are saved: the activation is cheaper to repeat than to keep.
struct FeedForward::Scratch {
  Matrix activated, d_activated;
  std::vector<Matrix> d_up;

  Scratch(Carver& memory, const FeedForward& owner, Arithmetic arithmetic, Index tokens)
      : activated(memory.matrix(arithmetic.dtype, tokens, owner.down_.inputs)),
        d_activated(memory.matrix(arithmetic.dtype, tokens, owner.down_.inputs)),
        d_up(owner.carve_up(memory, arithmetic, tokens)) {}
};

std::vector<Matrix> FeedForward::carve_up(Carver& memory, Arithmetic arithmetic,
                                          Index tokens) const {
  if (arithmetic.needs.joins_products) {
    return up_.split(memory.matrix(arithmetic.dtype, tokens, up_.outputs()));
  }
  std::vector<Matrix> outputs;
  outputs.reserve(up_.layers.size());
  for (const Linear& layer : up_.layers) {
    outputs.push_back(memory.matrix(arithmetic.dtype, tokens, layer.outputs));
  }
  return outputs;
}

MemoryNeed FeedForward::memory_need(BatchSize size, Arithmetic arithmetic) const {
  Carver saved;
  Carver scratch;
  carve_up(saved, arithmetic, size.tokens);
  [[maybe_unused]] const Scratch counted(scratch, *this, arithmetic, size.tokens);
  return {saved.used(), scratch.used() + std::max(up_.scratch_bytes(arithmetic, size.tokens),
                                                  down_.scratch_bytes(arithmetic, size.tokens))};
}

void FeedForward::forward(Pass pass, const Matrix& x, const Matrix& addend, const Matrix& y) const {
  const std::vector<Matrix> up = carve_up(pass.saved, pass.arithmetic(), x.rows);
  const Scratch scratch(pass.scratch, *this, pass.arithmetic(), x.rows);
  up_.forward(pass, x, up);
  if (y.empty()) return;
  nonlinearity_.forward(pass, up, scratch.activated);
  down_.forward(pass, scratch.activated, y, addend);
}

void FeedForward::backward(Pass pass, const Matrix& x, const Matrix& dy, const Matrix& dx) const {
  const std::vector<Matrix> up = carve_up(pass.saved, pass.arithmetic(), x.rows);
  const Scratch scratch(pass.scratch, *this, pass.arithmetic(), x.rows);
  down_.input_gradient(pass, dy, scratch.d_activated);
  nonlinearity_.backward(pass, up, scratch.activated, scratch.d_activated, scratch.d_up);
  down_.add_weight_gradients(pass, scratch.activated, dy);
  up_.backward(pass, x, scratch.d_up, dx);
}

}  // namespace lockstep
