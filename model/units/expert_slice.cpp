#include "model/units/expert_slice.hpp"

namespace lockstep {
namespace {

ExpertRows carve_rows(Carver& memory, Arithmetic arithmetic, Index rows, Index hidden) {
  return {.input = memory.matrix(arithmetic.dtype, rows, hidden),
          .result = memory.matrix(arithmetic.product_type(), rows, hidden),
          .d_output = memory.matrix(arithmetic.dtype, rows, hidden)};
}

/// The rest of the scratch memory stays in the pass.
ExpertRows rows_of_expert(Pass& pass, Index number) {
  const Routing& routing = *pass.routing;
  const Index first = routing.starts[number];
  ExpertRows rows =
      carve_rows(pass.scratch, pass.arithmetic(), routing.rows_of(number), routing.shape.hidden);
  rows.up = routing.up.row_range(first, rows.input.rows);
  rows.weights = routing.weights.row_range(first, rows.input.rows);
  rows.d_weights = routing.d_weights.row_range(first, rows.input.rows);
  return rows;
}

Matrix last_plane(const Pass& pass, const Matrix& stream) {
  return stream.row_range(stream.rows - pass.batch.size.tokens, pass.batch.size.tokens);
}

}  // namespace

// All tokens may choose the same expert.
MemoryNeed ExpertSlice::memory_need(BatchSize size, Arithmetic arithmetic) const {
  Carver scratch;
  carve_rows(scratch, arithmetic, size.tokens, shape_.hidden);
  return {0, scratch.used() + experts_.front().scratch_bytes(arithmetic, size.tokens)};
}

void ExpertSlice::gather(const Pass& pass, Index first_row, const Matrix& gradient,
                         const ExpertRows& rows) {
  const std::int32_t* tokens = pass.routing->tokens + first_row;
  pass.kernels.gather_rows(pass.space, pass.routing->input, tokens, rows.input);
  if (!gradient.empty())
    pass.kernels.gather_rows(pass.space, last_plane(pass, gradient), tokens, rows.d_output);
}

void ExpertSlice::add_outputs(const Pass& pass, Index number, const Matrix& result,
                              const Matrix& output) {
  const Routing& routing = *pass.routing;
  const Index first = routing.starts[number];
  pass.kernels.add_rows(pass.space, result, routing.weights.row_range(first, result.rows),
                        routing.tokens + first, last_plane(pass, output));
}

void ExpertSlice::begin_backward(const Pass& pass) const {
  const Matrix& sums = pass.routing->d_input;
  if (first_ + count() == shape_.experts)
    fill_zeros(pass.space, sums.floats(), sums.rows * sums.columns);
}

void ExpertSlice::add_gradients(const Pass& pass, Index number, const Matrix& result) {
  const Routing& routing = *pass.routing;
  pass.kernels.add_rows(pass.space, result, {}, routing.tokens + routing.starts[number],
                        routing.d_input);
}

void ExpertSlice::forward(Pass pass, const Matrix& /*input*/, const Matrix& output) const {
  for (Index number = first_; number < first_ + count() && !output.empty(); ++number) {
    if (pass.routing->rows_of(number) == 0) continue;
    Pass own = pass;
    const ExpertRows rows = rows_of_expert(own, number);
    gather(own, pass.routing->starts[number], {}, rows);
    expert(number).forward(own, rows);
    add_outputs(own, number, rows.result, output);
  }
}

void ExpertSlice::backward(Pass pass, const Matrix& /*input*/, const Matrix& gradient) const {
  begin_backward(pass);
  for (Index number = first_ + count() - 1; number >= first_; --number) {
    if (pass.routing->rows_of(number) == 0) continue;
    Pass own = pass;
    const ExpertRows rows = rows_of_expert(own, number);
    gather(own, pass.routing->starts[number], gradient, rows);
    expert(number).backward(own, rows);
    add_gradients(own, number, rows.result);
  }
}

}  // namespace lockstep
