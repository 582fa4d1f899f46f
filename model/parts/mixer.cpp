#include "model/parts/mixer.hpp"

#include <algorithm>

namespace lockstep {

LegRows LegRows::row_range(Index first, Index count) const {
  LegRows some = *this;
  for (Matrix& matrix : some.matrices) matrix = matrix.row_range(first, count);
  return some;
}

Index LegRows::bytes() const {
  Index sum = 0;
  for (const Matrix& matrix : matrices) sum += matrix.rows * matrix.columns * size_of(matrix.dtype);
  return sum;
}

void receive_output(const Pass& pass, const Matrix& output) {
  Index first = 0;
  for (const LegRows& rows : pass.half->arrived) {
    const Matrix& part = rows.matrices.front();
    pass.kernels.convert(pass.space, part, output.column_range(first, part.columns));
    first += part.columns;
  }
}

void send_output_gradient(const Pass& pass, const Matrix& gradient) {
  Index first = 0;
  for (const LegRows& rows : pass.half->leaving) {
    const Matrix& part = rows.matrices.front();
    pass.kernels.convert(pass.space, gradient.column_range(first, part.columns), part);
    first += part.columns;
  }
}

Mixing::Mixing(const Mixer& mixer, HeadRange own, DType dtype, Index tokens, Carver& saved,
               Carver* gradients) {
  auto& [inputs, outputs, output_gradients, input_gradients] = legs_;
  inputs = mixer.carve(saved, Leg::inputs, own, dtype, tokens);
  outputs = mixer.carve(saved, Leg::outputs, own, dtype, tokens);
  if (gradients == nullptr) return;
  Carver same = *gradients;
  output_gradients = mixer.carve(same, Leg::output_gradients, own, dtype, tokens);
  input_gradients = mixer.carve(*gradients, Leg::input_gradients, own, dtype, tokens);
}

std::vector<HeadRange> Mixer::distinct_ranges(int owners) const {
  const auto busy = static_cast<int>(std::min<Index>(owners, heads()));
  std::vector<HeadRange> kinds;
  for (int owner = 0; owner < busy; ++owner) {
    const HeadRange own = heads_of(owner, busy);
    const auto is_alike = [&](const HeadRange& other) {
      return other.count == own.count && (own.first - other.first) % head_period() == 0;
    };
    if (std::ranges::none_of(kinds, is_alike)) kinds.push_back(own);
  }
  return kinds;
}

LegRows Mixer::carve(Carver& memory, Leg leg, HeadRange own, DType dtype, Index tokens) const {
  LegRows rows{own, {}};
  if (own.count == 0) return rows;
  for (const Columns& each : columns(leg, own, dtype))
    rows.matrices.push_back(memory.matrix(each.dtype, tokens, each.count));
  return rows;
}

MemoryNeed Mixer::owners_need(BatchSize size, int owners, Arithmetic arithmetic) const {
  MemoryNeed most;
  for (const HeadRange own : distinct_ranges(owners)) {
    Carver saved;
    Carver gradients;
    [[maybe_unused]] const Mixing counted(*this, own, arithmetic.dtype, size.tokens, saved,
                                          &gradients);
    const MemoryNeed beside = mixing_need(size, own, arithmetic);
    most.widen({.saved = saved.used() + beside.saved,
                .scratch = beside.scratch,
                .carried = gradients.used()});
  }
  return most;
}

}  // namespace lockstep
