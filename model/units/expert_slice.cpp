#include "model/units/expert_slice.hpp"

#include <algorithm>

namespace lockstep {
namespace {

ExpertRows carve_rows(Carver& memory, Arithmetic arithmetic, Index rows, Index hidden) {
  return {.input = memory.matrix(arithmetic.dtype, rows, hidden),
          .result = memory.matrix(arithmetic.product_type(), rows, hidden),
          .d_output = memory.matrix(arithmetic.dtype, rows, hidden)};
}

/// The rest of the scratch memory stays in the pass.
ExpertRows rows_of_run(Pass& pass, const ExpertSlice::Run& run) {
  const Routing& routing = *pass.routing;
  const Index first = routing.starts[run.first];
  ExpertRows rows =
      carve_rows(pass.scratch, pass.arithmetic(), run.group.rows(), routing.shape.hidden);
  rows.up = routing.up.row_range(first, rows.input.rows);
  rows.weights = routing.weights.row_range(first, rows.input.rows);
  rows.d_weights = routing.d_weights.row_range(first, rows.input.rows);
  return rows;
}

Matrix result_of(const Routing& routing, Index number, const ExpertSlice::Run& run,
                 const ExpertRows& rows) {
  return rows.result.row_range(routing.starts[number] - routing.starts[run.first],
                               routing.rows_of(number));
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

// One expert's rows stay in a CPU's caches, but are too few to keep a GPU busy.
std::vector<ExpertSlice::Run> ExpertSlice::runs(Arithmetic arithmetic, Index first, Index end,
                                                Index most_rows,
                                                const std::function<Index(Index)>& rows_of) const {
  std::vector<Run> all;
  for (Index number = first; number < end; ++number) {
    const Index rows = rows_of(number);
    if (rows == 0) continue;
    if (all.empty() || !arithmetic.needs.joins_products ||
        all.back().group.rows() + rows > most_rows)
      all.push_back({number, number, {}});
    all.back().group.add(experts_[number - first_], rows);
    all.back().end = number + 1;
  }
  return all;
}

std::vector<ExpertSlice::Run> ExpertSlice::runs_of(const Pass& pass) const {
  return runs(pass.arithmetic(), first_, first_ + count(), pass.batch.size.tokens,
              [&](Index number) { return pass.routing->rows_of(number); });
}

void ExpertSlice::forward(Pass pass, const Matrix& /*input*/, const Matrix& output) const {
  if (output.empty()) return;
  const Routing& routing = *pass.routing;
  for (const Run& run : runs_of(pass)) {
    Pass own = pass;
    const ExpertRows rows = rows_of_run(own, run);
    gather(own, routing.starts[run.first], {}, rows);
    run.group.forward(own, rows);
    for (Index number = run.first; number < run.end; ++number) {
      if (routing.rows_of(number) > 0)
        add_outputs(own, number, result_of(routing, number, run, rows), output);
    }
  }
}

void ExpertSlice::backward(Pass pass, const Matrix& /*input*/, const Matrix& gradient) const {
  begin_backward(pass);
  const Routing& routing = *pass.routing;
  std::vector<Run> all = runs_of(pass);
  std::ranges::reverse(all);
  for (const Run& run : all) {
    Pass own = pass;
    const ExpertRows rows = rows_of_run(own, run);
    gather(own, routing.starts[run.first], gradient, rows);
    run.group.backward(own, rows);
    for (Index number = run.end - 1; number >= run.first; --number) {
      if (routing.rows_of(number) > 0)
        add_gradients(own, number, result_of(routing, number, run, rows));
    }
  }
}

}  // namespace lockstep
