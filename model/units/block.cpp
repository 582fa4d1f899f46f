#include "model/units/block.hpp"

#include "model/parts/linear.hpp"

namespace lockstep {
namespace {

struct ResidualMemory {
  bool saves_x;
  Matrix norm_input;
  Matrix x, wide, wide_dy;

  ResidualMemory(Carver& saved, Carver& scratch, const Residual& half, Arithmetic arithmetic,
                 Index tokens)
      : saves_x(half.place == NormPlace::before && arithmetic.needs.saves_norms) {
    const DType dtype = arithmetic.dtype;
    const Index hidden = half.norm.columns;
    const bool norms_first = half.place == NormPlace::before;
    if (!norms_first) norm_input = saved.matrix(DType::fp32, tokens, hidden);
    x = norms_first ? (saves_x ? saved : scratch).matrix(dtype, tokens, hidden)
                    : carve_rounded(scratch, dtype, tokens, hidden);
    wide = scratch.matrix(DType::fp32, tokens, hidden);
    if (dtype == DType::fp32 && (half.place == NormPlace::on_branch || half.dropout.rate > 0))
      wide_dy = scratch.matrix(DType::fp32, tokens, hidden);
  }

  Matrix sublayer_input(const Pass& pass, const Residual& half, const Matrix& input) const {
    if (half.place != NormPlace::before) return rounded(pass, input, x);
    half.norm.forward(pass, input, x);
    return x;
  }
};

/// The gradient of the sublayer's output, in the type of the pass.
Matrix branch_gradient(const Pass& pass, const Residual& half, const ResidualMemory& memory,
                       const Matrix& gradient, const RoundedGradient& copy) {
  const Blend dropped{.source = gradient, .dropout = half.dropout.by_token(pass)};
  const bool drops = dropped.dropout.is_on();
  const Matrix dy = copy.room.empty() ? memory.wide_dy : copy.room;
  if (half.place == NormPlace::on_branch) {
    if (drops) pass.kernels.blend(pass.space, dropped, memory.wide);
    half.norm.backward_into(pass, memory.norm_input, drops ? memory.wide : gradient, dy);
    return dy;
  }
  if (drops) {
    pass.kernels.blend(pass.space, dropped, dy);
    return dy;
  }
  return copy.is_given ? copy.room : rounded(pass, gradient, copy.room);
}

}  // namespace

MemoryNeed Residual::memory_need(BatchSize size, Arithmetic arithmetic) const {
  Carver saved;
  Carver scratch;
  [[maybe_unused]] const ResidualMemory counted(saved, scratch, *this, arithmetic, size.tokens);
  const MemoryNeed inner = sublayer->memory_need(size, arithmetic);
  return {saved.used() + inner.saved,
          scratch.used() + std::max(inner.scratch, norm.scratch_bytes(arithmetic, size.tokens))};
}

void Residual::forward(Pass pass, const Matrix& input, const Matrix& output) const {
  const ResidualMemory memory(pass.saved, pass.scratch, *this, pass.arithmetic(), input.rows);
  const Matrix x = memory.sublayer_input(pass, *this, input);
  const Matrix& sum = place == NormPlace::after ? memory.norm_input : output;
  const Blend addition{.source = memory.wide, .dropout = dropout.by_token(pass), .addend = input};

  if (place == NormPlace::on_branch) {
    sublayer->forward(pass, x, {}, memory.norm_input);
    if (sum.empty()) return;
    norm.forward(pass, memory.norm_input, memory.wide);
    pass.kernels.blend(pass.space, addition, sum);
  } else if (addition.dropout.is_on() && !sum.empty()) {
    sublayer->forward(pass, x, {}, memory.wide);
    pass.kernels.blend(pass.space, addition, sum);
  } else {
    sublayer->forward(pass, x, input, sum);
  }
  if (place == NormPlace::after && !output.empty()) norm.forward(pass, sum, output);
}

void Residual::backward(Pass pass, const Matrix& input, const Matrix& gradient,
                        const RoundedGradient& copy) const {
  const ResidualMemory memory(pass.saved, pass.scratch, *this, pass.arithmetic(), input.rows);
  if (place == NormPlace::after) {
    pass.kernels.convert(pass.space, gradient, memory.wide);
    norm.backward_into(pass, memory.norm_input, memory.wide, gradient);
  }

  const Matrix dy = branch_gradient(pass, *this, memory, gradient, copy);
  const Matrix x = memory.saves_x ? memory.x : memory.sublayer_input(pass, *this, input);
  const Matrix dx = Matrix::dense(memory.wide.data, pass.product_type(), input.rows, input.columns);
  sublayer->backward(pass, x, dy, dx);
  if (place == NormPlace::before) {
    norm.backward(pass, input, dx, gradient, copy.is_wanted ? copy.room : Matrix{});
  } else {
    pass.kernels.blend(pass.space, {.source = dx, .addend = gradient}, gradient);
  }
}

MemoryNeed TransformerBlock::memory_need(BatchSize size, Arithmetic arithmetic) const {
  Carver middle;
  middle.matrix(DType::fp32, size.tokens, mixer_.norm.columns);
  Carver dy;
  carve_rounded(dy, arithmetic.dtype, size.tokens, mixer_.norm.columns);
  const MemoryNeed first = mixer_.memory_need(size, arithmetic);
  const MemoryNeed second = feed_forward_.memory_need(size, arithmetic);
  return {middle.used() + first.saved + second.saved,
          dy.used() + std::max(first.scratch, second.scratch)};
}

Pass TransformerBlock::take_first_half(Pass& pass) const {
  Pass first = pass;
  first.saved = pass.saved.region(mixer_.memory_need(pass.batch.size, pass.arithmetic()).saved);
  return first;
}

void TransformerBlock::forward(Pass pass, const Matrix& input, const Matrix& output) const {
  const Matrix middle = pass.saved.matrix(DType::fp32, input.rows, input.columns);
  mixer_.forward(take_first_half(pass), input, middle);
  feed_forward_.forward(pass, middle, output);
}

void TransformerBlock::backward(Pass pass, const Matrix& input, const Matrix& gradient) const {
  const Matrix middle = pass.saved.matrix(DType::fp32, input.rows, input.columns);
  const Matrix dy = carve_rounded(pass.scratch, pass.dtype, input.rows, input.columns);
  const bool hands_on = !dy.empty() && feed_forward_.place == NormPlace::before &&
                        mixer_.place == NormPlace::before && !mixer_.dropout.by_token(pass).is_on();
  const Pass first = take_first_half(pass);
  feed_forward_.backward(pass, middle, gradient, {.room = dy, .is_wanted = hands_on});
  mixer_.backward(first, input, gradient, {.room = dy, .is_given = hands_on});
}

}  // namespace lockstep
