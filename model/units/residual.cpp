#include "model/units/residual.hpp"

#include <algorithm>

#include "model/parts/linear.hpp"

namespace lockstep {
namespace {

struct ResidualMemory {
  bool saves_x;
  Matrix norm_input;  ///< Of a norm that comes after the sublayer.
  Matrix x, wide, wide_dy;

  ResidualMemory(Carver& saved, Carver& scratch, const Residual& branch, Arithmetic arithmetic,
                 Index tokens)
      : saves_x(branch.norms_input() && arithmetic.needs.saves_norms &&
                !(arithmetic.is_chunked && branch.mixes())) {
    const DType dtype = arithmetic.dtype;
    const Index hidden = branch.norm.columns;
    if (branch.place != NormPlace::before) norm_input = saved.matrix(DType::fp32, tokens, hidden);
    x = branch.norms_input() ? (saves_x ? saved : scratch).matrix(dtype, tokens, hidden)
                             : carve_rounded(scratch, dtype, tokens, hidden);
    wide = scratch.matrix(DType::fp32, tokens, hidden);
    if (dtype == DType::fp32 &&
        (branch.branch_norm() != nullptr || branch.dropout.rate > 0 || branch.factor != 1)) {
      wide_dy = scratch.matrix(DType::fp32, tokens, hidden);
    }
  }

  Matrix sublayer_input(const Pass& pass, const Residual& branch, const Matrix& input) const {
    if (!branch.norms_input()) return rounded(pass, input, x);
    branch.norm.forward(pass, input, x);
    return x;
  }
};

/// The gradient of the sublayer's output, in the type of the pass.
Matrix branch_gradient(const Pass& pass, const Residual& branch, const ResidualMemory& memory,
                       const Matrix& gradient, const RoundedGradient& copy) {
  const Blend scaled{
      .source = gradient, .factor = branch.factor, .dropout = branch.dropout.by_token(pass)};
  const bool scales = branch.scales(pass);
  const Matrix dy = copy.room.empty() ? memory.wide_dy : copy.room;
  if (const Norm* norm = branch.branch_norm()) {
    if (scales) pass.kernels.blend(pass.space, scaled, memory.wide);
    norm->backward_into(pass, memory.norm_input, scales ? memory.wide : gradient, dy);
    return dy;
  }
  if (scales) {
    pass.kernels.blend(pass.space, scaled, dy);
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
          scratch.used() + std::max(inner.scratch, norm.scratch_bytes(arithmetic, size.tokens)), 0,
          inner.carried};
}

void Residual::forward(Pass pass, const Matrix& input, const Matrix& base,
                       const Matrix& output) const {
  const ResidualMemory memory(pass.saved, pass.scratch, *this, pass.arithmetic(), input.rows);
  const Matrix x = includes(pass, ChunkHalf::before_mixing)
                       ? memory.sublayer_input(pass, *this, input)
                       : Matrix{};
  if (!includes(pass, ChunkHalf::after_mixing)) return sublayer->forward(pass, x, {}, {});
  const Matrix& sum = place == NormPlace::after ? memory.norm_input : output;
  const Blend addition{
      .source = memory.wide, .factor = factor, .dropout = dropout.by_token(pass), .addend = base};

  if (const Norm* of_branch = branch_norm()) {
    sublayer->forward(pass, x, {}, memory.norm_input);
    if (sum.empty()) return;
    of_branch->forward(pass, memory.norm_input, memory.wide);
    pass.kernels.blend(pass.space, addition, sum);
  } else if (scales(pass) && !sum.empty()) {
    sublayer->forward(pass, x, {}, memory.wide);
    pass.kernels.blend(pass.space, addition, sum);
  } else {
    sublayer->forward(pass, x, base, sum);
  }
  if (place == NormPlace::after && !output.empty()) norm.forward(pass, sum, output);
}

void Residual::backward(Pass pass, const Matrix& input, const Matrix& given, const Matrix& gradient,
                        const RoundedGradient& copy) const {
  const ResidualMemory memory(pass.saved, pass.scratch, *this, pass.arithmetic(), input.rows);
  Matrix dy;
  if (includes(pass, ChunkHalf::after_mixing)) {
    if (place == NormPlace::after) {
      pass.kernels.convert(pass.space, gradient, memory.wide);
      norm.backward_into(pass, memory.norm_input, memory.wide, gradient);
    }
    dy = branch_gradient(pass, *this, memory, given, copy);
  }
  if (!includes(pass, ChunkHalf::before_mixing)) return sublayer->backward(pass, {}, dy, {});
  const Matrix x = memory.saves_x ? memory.x : memory.sublayer_input(pass, *this, input);
  const Matrix dx = Matrix::dense(memory.wide.data, pass.product_type(), input.rows, input.columns);
  sublayer->backward(pass, x, dy, dx);
  if (norms_input()) {
    norm.backward(pass, input, dx, gradient, copy.is_wanted ? copy.room : Matrix{});
  } else {
    pass.kernels.blend(pass.space, {.source = dx, .addend = gradient}, gradient);
  }
}

}  // namespace lockstep
