#include "model/kernels/gpu/attention_calls.hpp"

#include "model/kernels/gpu/pack.hpp"

namespace lockstep::gpu {
namespace {

/// Whether the library can use both as they lie.
bool lie_alike(const DenseHeads& values, const DenseHeads& gradients) {
  return values.keys.stride == values.values.stride &&
         values.queries.stride == gradients.queries.stride &&
         values.keys.stride == gradients.keys.stride &&
         values.values.stride == gradients.values.stride &&
         values.output.stride == gradients.output.stride &&
         has_packs(8, {values.queries, values.keys, values.values, values.output, gradients.queries,
                       gradients.keys, gradients.values, gradients.output});
}

DenseShape dense_shape(const Attention& a, Index rows, Index length) {
  return {a.queries.dtype, rows, length, a.heads(), a.heads() / a.heads_per_key(), a.head_size};
}

AttentionCall call_for(const Attention& a, bool backward, int architecture, const RowRange& range,
                       Index length, bool is_padded) {
  const DenseShape whole = dense_shape(a, range.rows, length);
  if (!a.mask.is_plainly_causal(length)) return {range};
  const bool keeps_scores = backward && architecture / 10 != 10;
  const DenseShape part = keeps_scores ? part_of(whole, DenseShape::most_score_bytes) : whole;
  if (keeps_scores && part.score_bytes() > DenseShape::most_score_bytes) return {range};
  const auto stride_of = [&](const Matrix& matrix) {
    return is_padded ? matrix.columns : matrix.stride;
  };
  return {range,
          DenseProblem{backward, part, is_padded, stride_of(a.queries), stride_of(a.keys),
                       stride_of(a.output), whole.library_bytes()},
          whole};
}

}  // namespace

std::vector<AttentionCall> attention_calls(const Attention& a, const DenseHeads& gradients,
                                           std::optional<int> library_architecture) {
  const RowRange all{0, a.rows, 0, a.queries.rows};
  // The library's dropout draws from a generator of its own, its graphs have no cap, and its choice
  // of a kernel follows the number of heads.
  if (!library_architecture || a.dropout.is_on() || a.score_cap > 0 || a.has_lone_heads ||
      !dense_shape(a, 1, 1).suits_library()) {
    return {{all}};
  }
  const int architecture = library_architecture.value();
  const bool backward = !gradients.output.empty();
  const DenseHeads values{a.queries, a.keys, a.values, a.output};
  if (a.is_full && a.longest_row % DenseShape::length_step == 0 &&
      lie_alike(values, backward ? gradients : values)) {
    return {call_for(a, backward, architecture, all, a.longest_row, false)};
  }
  if (DenseShape::padded_length(a.longest_row) == 0) return {{all}};

  std::vector<AttentionCall> calls;
  for (Index row = 0; row < a.rows; ++row) {
    const Index start = a.row_starts_on_host[row];
    const RowRange range{row, 1, start, a.row_starts_on_host[row + 1] - start};
    const Index length = DenseShape::padded_length(range.tokens);
    const AttentionCall call = length == 0
                                   ? AttentionCall{range}
                                   : call_for(a, backward, architecture, range, length, true);
    if (call.problem || calls.empty() || calls.back().problem) {
      calls.push_back(call);
    } else {
      ++calls.back().range.rows;
      calls.back().range.tokens += range.tokens;
    }
  }
  return calls;
}

}  // namespace lockstep::gpu
