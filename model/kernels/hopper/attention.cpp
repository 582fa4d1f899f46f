// Describes a micro-batch to the kernels, and to the copier that fetches their tiles.
#include "model/kernels/hopper/attention.hpp"

#include <algorithm>

#include "model/core/cuda/stream.hpp"
#include "model/kernels/hopper/attention_call.hpp"
#include "model/kernels/hopper/launching.hpp"

namespace lockstep::hopper {
namespace {

Result result_in(const Matrix& matrix) {
  return {static_cast<std::uint16_t*>(matrix.data), matrix.stride};
}

void run(const ExecSpace& space, Pass pass, const Attention& a, const AttentionGradients& d) {
  const Index tokens = a.queries.rows;
  if (tokens == 0) return;
  const auto head_size = static_cast<int>(a.head_size);
  const Tiling tiling = tiling_of(pass, head_size);
  const bool owns_keys = pass == Pass::key_gradients;
  const bool is_forward = pass == Pass::forward;

  Call call{};
  const int query_tokens = owns_keys ? tiling.other_tokens : own_tokens;
  const int key_tokens = owns_keys ? own_tokens : tiling.other_tokens;
  TensorPair& of_queries = owns_keys ? call.other : call.own;
  TensorPair& of_keys = owns_keys ? call.own : call.other;
  of_queries.first = tensor_map(a.queries, query_tokens);
  if (!is_forward) of_queries.second = tensor_map(d.output, query_tokens);
  of_keys = {tensor_map(a.keys, key_tokens), tensor_map(a.values, key_tokens)};
  if (pass == Pass::query_gradients) call.output = tensor_map(a.output, own_tokens);
  call.first_result = result_in(is_forward ? a.output : owns_keys ? d.keys : d.queries);
  call.second_result = result_in(d.values);
  call.log_sums = a.log_sums.floats();
  call.log_sum_stride = a.log_sums.stride;
  call.output_dots = static_cast<float*>(d.scratch.data);
  call.output_dot_stride = d.scratch.stride;

  const bool are_equal = a.rows * a.longest_row == tokens;
  call.row_starts = a.row_starts;
  call.rows = static_cast<int>(a.rows);
  call.common_length = are_equal ? static_cast<int>(a.longest_row) : 0;
  call.tiles = are_equal ? call.rows * ((call.common_length + own_tokens - 1) / own_tokens)
                         : call.rows + static_cast<int>(tokens / own_tokens);
  call.heads_per_key = static_cast<int>(a.heads_per_key());
  call.own_heads = static_cast<int>(a.heads()) / (owns_keys ? call.heads_per_key : 1);
  constexpr int any = 1 << 30;
  const int earlier = a.mask.window > 0 ? std::min(a.mask.window - 1, any) : any;
  const int later = a.mask.is_causal ? 0 : any;
  call.before = owns_keys ? later : earlier;
  call.after = owns_keys ? earlier : later;
  call.scale = a.scale();

  const int blocks = std::min(multiprocessors(), call.tiles * call.own_heads);
  cuda::check(launch(pass, head_size, call, blocks, cuda_stream_of(space)), "launch attention");
}

}  // namespace

void attention(const ExecSpace& space, const Attention& attention) {
  run(space, Pass::forward, attention, {});
}

void attention_backward(const ExecSpace& space, const Attention& attention,
                        const AttentionGradients& gradients) {
  run(space, Pass::query_gradients, attention, gradients);
  run(space, Pass::key_gradients, attention, gradients);
}

}  // namespace lockstep::hopper
