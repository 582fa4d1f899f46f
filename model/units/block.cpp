#include "model/units/block.hpp"

#include "model/parts/linear.hpp"

namespace lockstep {
namespace {

/// A norm before the sublayer is cheaper to repeat than to keep, so it saves nothing.
struct ResidualMemory {
  Matrix norm_input;
  Matrix x, dy, wide, other_wide;

  ResidualMemory(Carver& saved, Carver& scratch, const Residual& half, DType dtype, Index tokens) {
    const Index hidden = half.norm.columns;
    const bool norms_first = half.place == NormPlace::before;
    if (!norms_first) norm_input = saved.matrix(DType::fp32, tokens, hidden);
    x = norms_first ? scratch.matrix(dtype, tokens, hidden)
                    : carve_rounded(scratch, dtype, tokens, hidden);
    dy = carve_rounded(scratch, dtype, tokens, hidden);
    wide = scratch.matrix(DType::fp32, tokens, hidden);
    if (!norms_first || half.dropout.rate > 0)
      other_wide = scratch.matrix(DType::fp32, tokens, hidden);
  }

  Matrix sublayer_input(const Pass& pass, const Residual& half, const Matrix& input) const {
    if (half.place != NormPlace::before) return rounded(pass, input, x);
    half.norm.forward(pass, input, x);
    return x;
  }
};

}  // namespace

MemoryNeed Residual::memory_need(BatchSize size, Arithmetic arithmetic) const {
  Carver saved;
  Carver scratch;
  [[maybe_unused]] const ResidualMemory counted(saved, scratch, *this, arithmetic.dtype,
                                                size.tokens);
  const MemoryNeed inner = sublayer->memory_need(size, arithmetic);
  return {saved.used() + inner.saved,
          scratch.used() + std::max(inner.scratch, norm.scratch_bytes(arithmetic, size.tokens))};
}

void Residual::forward(Pass pass, const Matrix& input, const Matrix& output) const {
  const ResidualMemory memory(pass.saved, pass.scratch, *this, pass.dtype, input.rows);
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

void Residual::backward(Pass pass, const Matrix& input, const Matrix& gradient) const {
  const ResidualMemory memory(pass.saved, pass.scratch, *this, pass.dtype, input.rows);
  if (place == NormPlace::after) {
    pass.kernels.convert(pass.space, gradient, memory.wide);
    norm.backward_into(pass, memory.norm_input, memory.wide, gradient);
  }

  Matrix d_branch = gradient;
  if (const Dropout mask = dropout.by_token(pass); mask.is_on()) {
    d_branch = place == NormPlace::on_branch ? memory.wide : memory.other_wide;
    pass.kernels.blend(pass.space, {.source = gradient, .dropout = mask}, d_branch);
  }
  if (place == NormPlace::on_branch) {
    norm.backward_into(pass, memory.norm_input, d_branch, memory.other_wide);
    d_branch = memory.other_wide;
  }

  const Matrix& dx = memory.wide;
  sublayer->backward(pass, memory.sublayer_input(pass, *this, input),
                     rounded(pass, d_branch, memory.dy), dx);
  if (place == NormPlace::before) {
    norm.backward(pass, input, dx, gradient);
  } else {
    pass.kernels.blend(pass.space, {.source = dx, .addend = gradient}, gradient);
  }
}

MemoryNeed TransformerBlock::memory_need(BatchSize size, Arithmetic arithmetic) const {
  Carver middle;
  middle.matrix(DType::fp32, size.tokens, mixer_.norm.columns);
  const MemoryNeed first = mixer_.memory_need(size, arithmetic);
  const MemoryNeed second = feed_forward_.memory_need(size, arithmetic);
  return {middle.used() + first.saved + second.saved, std::max(first.scratch, second.scratch)};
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
  const Pass first = take_first_half(pass);
  feed_forward_.backward(pass, middle, gradient);
  mixer_.backward(first, input, gradient);
}

}  // namespace lockstep
