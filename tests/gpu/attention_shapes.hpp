#pragma once

#include <numeric>
#include <vector>

#include "model/kernels/back_end.hpp"
#include "model/kernels/gpu/attention_calls.hpp"

namespace lockstep::test {

inline std::vector<std::int32_t> starts_of(const std::vector<Index>& lengths) {
  std::vector<std::int32_t> starts{0};
  std::partial_sum(lengths.begin(), lengths.end(), std::back_inserter(starts));
  return starts;
}

/// How a model's queries, keys and values lie: as its one projection wrote them, or each by itself.
enum class Lying { side_by_side, apart };

/// The calls of both passes over a micro-batch, which needs no memory for it.
inline std::vector<gpu::AttentionCall> calls_of(const AttentionShape& shape,
                                                const std::vector<Index>& lengths, bool is_full,
                                                std::optional<int> architecture,
                                                Lying lying = Lying::side_by_side,
                                                DType dtype = DType::bf16,
                                                AttentionMask mask = {}) {
  alignas(16) static std::array<std::byte, 16> unread;
  const std::vector<std::int32_t> starts = starts_of(lengths);
  const auto heads = [&](Index width, Lying how) {
    return Matrix{unread.data(), dtype, starts.back(), width,
                  how == Lying::apart ? width : shape.whole_width()};
  };
  const gpu::DenseHeads all{heads(shape.query_width(), lying), heads(shape.key_width(), lying),
                            heads(shape.key_width(), lying),
                            heads(shape.query_width(), Lying::apart)};
  const Attention attention{.queries = all.queries,
                            .keys = all.keys,
                            .values = all.values,
                            .output = all.output,
                            .log_sums = {},
                            .head_size = shape.head_size,
                            .rows = std::ssize(lengths),
                            .longest_row = std::ranges::max(lengths),
                            .mask = mask,
                            .row_starts_on_host = starts.data(),
                            .is_full = is_full};
  std::vector<gpu::AttentionCall> calls = gpu::attention_calls(attention, {}, architecture);
  std::ranges::copy(gpu::attention_calls(attention, all, architecture), std::back_inserter(calls));
  return calls;
}

}  // namespace lockstep::test
