#include "model/parts/token_rows.hpp"

#include <algorithm>

namespace lockstep {
namespace {

/// Calls `visit(row, token, count)` for each run of consecutive tokens.
template <class Visit>
void for_each_token_run(const std::vector<Token>& tokens, const Visit& visit) {
  for (Index first = 0, end = 0; first < std::ssize(tokens); first = end) {
    for (++end; end < std::ssize(tokens) && tokens[end] == tokens[end - 1] + 1;) ++end;
    visit(first, tokens[first], end - first);
  }
}

Linear as_projection(const TokenRows& own) { return {own.rows, own.count(), own.width}; }

}  // namespace

std::int32_t TokenRows::row_of(Token token) const {
  const auto found = std::ranges::find(tokens, token);
  return found == tokens.end() ? -1 : static_cast<std::int32_t>(found - tokens.begin());
}

void TokenRows::look_up(const Pass& pass, const Matrix& looked_up) const {
  const TrainedTokens& found = pass.batch.trained_tokens;
  if (found.count == 0) return;
  const Matrix own = Carver(pass.scratch).matrix(DType::fp32, found.count, width);
  pass.kernels.gather_rows(pass.space, pass.weight(rows), found.rows, own);
  pass.kernels.scatter_rows(pass.space, own, found.positions, looked_up);
}

void TokenRows::add_look_up_gradient(const Pass& pass, const Matrix& gradient,
                                     Token padding_token) const {
  const TrainedTokens& found = pass.batch.trained_tokens;
  if (found.count == 0) return;
  const Matrix own = Carver(pass.scratch).matrix(DType::fp32, found.count, width);
  pass.kernels.gather_rows(pass.space, gradient, found.positions, own);
  pass.kernels.add_embedding_gradient(pass.space, own, found.rows, row_of(padding_token),
                                      pass.gradient(rows));
}

void TokenRows::project(const Pass& pass, const Matrix& features, const Matrix& logits) const {
  const Matrix own = Carver(pass.scratch).matrix(DType::fp32, features.rows, count());
  as_projection(*this).forward(pass, features, own);
  for_each_token_run(tokens, [&](Index row, Token token, Index columns) {
    pass.kernels.convert(pass.space, own.column_range(row, columns),
                         logits.column_range(token, columns));
  });
}

void TokenRows::project_backward(const Pass& pass, const Linear& projection, const Matrix& features,
                                 const Matrix& d_logits, const Matrix& d_features) const {
  Pass rest = pass;
  const Matrix own = rest.scratch.matrix(d_logits.dtype, features.rows, count());
  for_each_token_run(tokens, [&](Index row, Token token, Index columns) {
    const Matrix theirs = d_logits.column_range(token, columns);
    pass.kernels.convert(pass.space, theirs, own.column_range(row, columns));
    pass.kernels.fill(pass.space, 0, theirs);
  });
  projection.input_gradient(rest, d_logits, d_features);
  as_projection(*this).input_gradient(rest, own, d_features, d_features);
  as_projection(*this).add_weight_gradients(rest, features, own);
}

Index TokenRows::scratch_bytes(Arithmetic arithmetic, Index tokens_or_targets) const {
  Carver counter;
  counter.matrix(DType::fp32, tokens_or_targets, std::max(width, count()));
  return counter.used() + as_projection(*this).scratch_bytes(arithmetic, tokens_or_targets);
}

}  // namespace lockstep
