#include "model/parts/feed_forward.hpp"

#include "model/parts/fused_layers.hpp"

namespace lockstep {
namespace {

/// The matrix that `carve_up` has split, where the kernels join products.
Matrix side_by_side(const std::vector<Matrix>& parts) {
  return parts.front().column_range(0, parts.front().stride);
}

}  // namespace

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

std::optional<GatedRows> FeedForward::gated_rows(const Pass& pass, const std::vector<Matrix>& up,
                                                 const Matrix& activated) const {
  const std::optional<Activation>& function = nonlinearity_.activation;
  const bool is_gelu =
      function && nonlinearity_.is_gated && function->kind == Activation::gelu_tanh;
  if ((function && !is_gelu) || !pass.can_fuse({up.front().column_range(0, down_.inputs)}))
    return std::nullopt;
  return GatedRows{is_gelu, side_by_side(up), activated};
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
  const std::optional<GatedRows> gated =
      gated_rows(pass, up, y.empty() ? Matrix{} : scratch.activated);
  const std::optional<FusedLayers> fused = gated && up_.layers.front().bias < 0
                                               ? FusedLayers::of(pass, up_.layers, x, gated->halves)
                                               : std::nullopt;
  fused ? pass.kernels.matmul_gated(pass.space, fused->of_outputs(x), gated.value())
        : up_.forward(pass, x, up);
  if (y.empty()) return;
  if (!fused) nonlinearity_.forward(pass, up, scratch.activated);
  down_.forward(pass, scratch.activated, y, addend);
}

void FeedForward::backward(Pass pass, const Matrix& x, const Matrix& dy, const Matrix& dx) const {
  const std::vector<Matrix> up = carve_up(pass.saved, pass.arithmetic(), x.rows);
  const Scratch scratch(pass.scratch, *this, pass.arithmetic(), x.rows);
  const std::optional<GatedRows> gated = gated_rows(pass, up, scratch.activated);
  const std::optional<FusedLayers> fused =
      gated ? FusedLayers::of(pass, {&down_, 1}, scratch.activated, dy) : std::nullopt;
  if (gated && fused) {
    pass.kernels.matmul_gated_backward(pass.space, fused->of_input_gradient(dy), *gated,
                                       side_by_side(scratch.d_up));
  } else {
    down_.input_gradient(pass, dy, scratch.d_activated);
    nonlinearity_.backward(pass, up, scratch.activated, scratch.d_activated, scratch.d_up);
  }
  down_.add_weight_gradients(pass, scratch.activated, dy);
  up_.backward(pass, x, scratch.d_up, dx);
}

}  // namespace lockstep
