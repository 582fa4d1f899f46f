// Attention in tiles of scores that stay in cache. Keys out of a tile's sight are skipped.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/cpu/attention.cpp"
#include <hwy/foreach_target.h>

#include <cfloat>
#include <utility>
#include <vector>

#include "model/kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

constexpr Index query_tile = 64;
constexpr Index key_tile = 256;

/// Consecutive tokens of one head.
struct Span {
  Index first;
  Index count;
  Index head;

  Index end() const { return first + count; }
  Matrix of(const Matrix& matrix, Index head_size) const {
    return matrix.row_range(first, count).column_range(head * head_size, head_size);
  }
};

/// Hands out dense fp32 tiles of the thread's scratch memory.
class TileMemory {
 public:
  explicit TileMemory(Index head_size)
      : next_(thread_scratch(2 * query_tile * key_tile +
                             (3 * query_tile + 2 * key_tile) * head_size)) {}

  float* take(Index rows, Index columns) { return std::exchange(next_, next_ + rows * columns); }

 private:
  float* next_;
};

/// A row of the batch.
struct Row {
  Index start;
  Index length;

  Row(const Attention& a, Index number)
      : start(a.row_starts[number]), length(a.row_starts[number + 1] - start) {}

  Index end() const { return start + length; }
  Index first_key(const Attention& a, Index query) const {
    return start + a.sight.first_key(query - start);
  }
  Index end_of_keys(const Attention& a, Index query) const {
    return start + a.sight.last_key(query - start, length) + 1;
  }
  /// A tile of the keys that any of the queries sees; it is empty after the last.
  Span keys_from(const Attention& a, Index first, const Span& queries) const {
    return {first, std::min(key_tile, end_of_keys(a, queries.end() - 1) - first),
            queries.head / a.heads_per_key()};
  }
  Span first_keys(const Attention& a, const Span& queries) const {
    return keys_from(a, first_key(a, queries.first), queries);
  }
};

/// Scores of a tile, in rows padded to whole vectors. Keys out of sight score minus infinity.
Matrix masked_scores(const Attention& a, const Row& row, const Span& queries, const Matrix& q,
                     const Span& keys, const Matrix& k, float* buffer) {
  const Matrix scores{buffer, DType::fp32, queries.count, keys.count, round_up(keys.count, 16)};
  sgemm(a.scale(), plain(q), transposed(k), 0, scores);
  for (Index query = queries.first; query < queries.end(); ++query) {
    float* line = scores.floats(query - queries.first);
    const auto at = [&](Index key) {
      return line + std::clamp<Index>(key - keys.first, 0, keys.count);
    };
    std::fill(line, at(row.first_key(a, query)), -INFINITY);
    std::fill(at(row.end_of_keys(a, query)), line + scores.stride, -INFINITY);
    const Index block = a.sight.block;
    if (block == 0) continue;
    for (Index key = keys.first - (keys.first - row.start) % block; key < keys.end();
         key += block) {
      if (a.sight.skips(queries.head, query - row.start, key - row.start)) {
        std::fill(at(key), at(key + block), -INFINITY);
      }
    }
  }
  return scores;
}

void drop(const Attention& a, const Row& row, const Span& queries, const Span& keys,
          const Matrix& tile) {
  if (!a.dropout.is_on()) return;
  const auto first = static_cast<std::int32_t>(keys.first - row.start);
  const auto count = static_cast<std::int32_t>(keys.count);
  for (Index i = 0; i < queries.count; ++i) {
    const DropoutMask mask = a.dropout.mask(queries.first + i, queries.head);
    float* line = tile.floats(i);
    for (std::int32_t j = 0; j < count; ++j) line[j] *= mask.factor(first + j);
  }
}

void attend(const Attention& a, const Row& row, const Span& queries) {
  const Index size = a.head_size;
  TileMemory memory(size);
  float* score_buffer = memory.take(query_tile, key_tile);
  float* key_buffer = memory.take(key_tile, size);
  const Matrix q = widened_copy(queries.of(a.queries, size), memory.take(query_tile, size));
  const Matrix out = Matrix::dense(memory.take(query_tile, size), DType::fp32, queries.count, size);
  std::array<float, query_tile> highest;
  std::array<float, query_tile> sums{};
  highest.fill(-FLT_MAX);  // Finite, since a query may see none of a tile's keys.

  const Span first_keys = row.first_keys(a, queries);
  for (Span keys = first_keys; keys.count > 0; keys = row.keys_from(a, keys.end(), queries)) {
    const bool adds = keys.first > first_keys.first;
    const Matrix k = widened_copy(keys.of(a.keys, size), key_buffer);
    const Matrix weights = masked_scores(a, row, queries, q, keys, k, score_buffer);
    for (Index i = 0; i < queries.count; ++i) {
      const float raised = std::max(highest[i], highest_of(weights.floats(i), weights.stride));
      if (adds && raised > highest[i]) {
        const float shrink = std::exp(highest[i] - raised);
        sums[i] *= shrink;
        scale_row(out.floats(i), shrink, size, out.floats(i));
      }
      highest[i] = raised;
      sums[i] += exponentiate(weights.floats(i), raised, weights.stride);
    }
    drop(a, row, queries, keys, weights);
    const Matrix v = widened_copy(keys.of(a.values, size), key_buffer);
    sgemm(1, plain(weights), plain(v), adds ? 1 : 0, out);
  }
  for (Index i = 0; i < queries.count; ++i) {
    scale_row(out.floats(i), 1 / sums[i], size, out.floats(i));
    write_row(out.floats(i), queries.of(a.output, size), i);
    a.log_sums.floats(queries.head)[queries.first + i] = highest[i] + std::log(sums[i]);
  }
}

void attention(const ExecSpace& space, const Attention& a) {
  struct Task {
    Row row;
    Index first;
    Index count;
  };
  std::vector<Task> tasks;
  for (Index row = 0; row < a.rows; ++row) {
    const Index end = a.row_starts[row + 1];
    for (Index first = a.row_starts[row]; first < end; first += query_tile) {
      tasks.push_back({Row(a, row), first, std::min(query_tile, end - first)});
    }
  }
  const auto count = static_cast<Index>(tasks.size());
  run_tasks(space, "attention", count * a.heads(), [&](Index index) HWY_ATTR {
    // Late tiles see the most keys, so they go first.
    const Task& task = tasks[count - 1 - index % count];
    attend(a, task.row, {task.first, task.count, index / count});
  });
}

/// What one query head adds to the gradients of its keys and values, a dense matrix each.
struct HeadShare {
  Matrix keys;
  Matrix values;

  HeadShare(const Attention& a, const AttentionGradients& d, Index head) {
    const Index tokens = a.queries.rows;
    float* memory = d.scratch.floats() + 2 * head * tokens * a.head_size;
    keys = Matrix::dense(memory, DType::fp32, tokens, a.head_size);
    values = Matrix::dense(keys.floats(tokens), DType::fp32, tokens, a.head_size);
  }
};

void attend_backward(const Attention& a, const AttentionGradients& d, const Row& row,
                     const Span& queries) {
  const Index size = a.head_size;
  TileMemory memory(size);
  float* weight_buffer = memory.take(query_tile, key_tile);
  float* slope_buffer = memory.take(query_tile, key_tile);
  float* key_buffer = memory.take(key_tile, size);
  float* value_buffer = memory.take(key_tile, size);
  const Matrix q = widened_copy(queries.of(a.queries, size), memory.take(query_tile, size));
  const Matrix d_out = widened_copy(queries.of(d.output, size), memory.take(query_tile, size));
  const Matrix dq = Matrix::dense(memory.take(query_tile, size), DType::fp32, queries.count, size);
  const HeadShare share(a, d, queries.head);
  const float* log_sums = a.log_sums.floats(queries.head) + queries.first;
  std::array<float, query_tile> mean_slopes;
  for (Index i = 0; i < queries.count; ++i) {
    const float* out = read_row(queries.of(a.output, size), i, key_buffer);
    mean_slopes[i] = dot(d_out.floats(i), out, size);
  }

  const Span first_keys = row.first_keys(a, queries);
  for (Span keys = first_keys; keys.count > 0; keys = row.keys_from(a, keys.end(), queries)) {
    const bool adds = keys.first > first_keys.first;
    const Matrix k = widened_copy(keys.of(a.keys, size), key_buffer);
    const Matrix v = widened_copy(keys.of(a.values, size), value_buffer);
    const Matrix weights = masked_scores(a, row, queries, q, keys, k, weight_buffer);
    Matrix slopes = weights;
    slopes.data = slope_buffer;
    sgemm(1, plain(d_out), transposed(v), 0, slopes);
    drop(a, row, queries, keys, slopes);
    for (Index i = 0; i < queries.count; ++i) {
      float* weight = weights.floats(i);
      float* slope = slopes.floats(i);
      exponentiate(weight, log_sums[i], weights.stride);
      for_each_vector(keys.count, [&](auto at) HWY_ATTR {
        at.store(hn::Mul(at.load(weight), hn::Sub(at.load(slope), splat(mean_slopes[i]))), slope);
      });
    }
    sgemm(a.scale(), plain(slopes), plain(k), adds ? 1 : 0, dq);
    sgemm(a.scale(), transposed(slopes), plain(q), 1, share.keys.row_range(keys.first, keys.count));
    drop(a, row, queries, keys, weights);
    sgemm(1, transposed(weights), plain(d_out), 1, share.values.row_range(keys.first, keys.count));
  }
  for (Index i = 0; i < queries.count; ++i) write_row(dq.floats(i), queries.of(d.queries, size), i);
}

/// Adds up, in head order, the shares of the query heads that use one key head.
void sum_shares(const Attention& a, const AttentionGradients& d, const Span& keys) {
  const Index size = a.head_size;
  const HeadShare total(a, d, keys.head * a.heads_per_key());
  const auto add = [&](const Matrix& share, const Matrix& sum) HWY_ATTR {
    for_each_vector(keys.count * size, [&](auto at) HWY_ATTR {
      float* out = sum.floats(keys.first);
      at.store(hn::Add(at.load(out), at.load(share.floats(keys.first))), out);
    });
  };
  for (Index member = 1; member < a.heads_per_key(); ++member) {
    const HeadShare share(a, d, keys.head * a.heads_per_key() + member);
    add(share.keys, total.keys);
    add(share.values, total.values);
  }
  for (Index i = 0; i < keys.count; ++i) {
    write_row(total.keys.floats(keys.first + i), keys.of(d.keys, size), i);
    write_row(total.values.floats(keys.first + i), keys.of(d.values, size), i);
  }
}

void attention_backward(const ExecSpace& space, const Attention& a, const AttentionGradients& d) {
  run_tasks(space, "attention_backward.heads", a.rows * a.heads(), [&](Index index) HWY_ATTR {
    const Index head = index % a.heads();
    const Row row(a, index / a.heads());
    const Index start = row.start;
    const Index end = row.end();
    const HeadShare share(a, d, head);
    std::fill(share.keys.floats(start), share.keys.floats(end), 0.0F);
    std::fill(share.values.floats(start), share.values.floats(end), 0.0F);
    for (Index first = start; first < end; first += query_tile) {
      attend_backward(a, d, row, {first, std::min(query_tile, end - first), head});
    }
  });
  const auto sum_tokens = [&](Index begin, Index end) HWY_ATTR {
    for (Index head = 0; head < a.keys.columns / a.head_size; ++head) {
      sum_shares(a, d, {begin, end - begin, head});
    }
  };
  run_ranges(space, "attention_backward.sum", a.keys.rows, query_tile, sum_tokens);
}

void cached_attention(const ExecSpace& space, const CachedAttention& a) {
  const Index size = a.head_size;
  run_tasks(space, "cached_attention", a.queries.rows * a.heads(), [&](Index index) HWY_ATTR {
    const Index head = index % a.heads();
    const Span query{index / a.heads(), 1, head};
    const Index own = a.positions[query.first];
    const Index first = a.sight.first_key(own);
    const Span seen{a.slots[query.first] - own + first, own - first + 1, a.key_column(head) / size};
    const Matrix keys = seen.of(a.keys, size);
    const Matrix values = seen.of(a.values, size);
    float* out = thread_scratch(3 * size + seen.count);
    float* buffer = out + size;
    const float* q = read_row(query.of(a.queries, size), 0, out + 2 * size);
    float* weights = out + 3 * size;
    for (Index i = 0; i < seen.count; ++i) {
      weights[i] = a.sight.skips(head, own, first + i)
                       ? -INFINITY
                       : dot(q, read_row(keys, i, buffer), size) * a.scale();
    }
    const float sum = exponentiate(weights, highest_of(weights, seen.count), seen.count);
    std::fill_n(out, size, 0.0F);
    for (Index i = 0; i < seen.count; ++i) {
      const float* value = read_row(values, i, buffer);
      for (Index j = 0; j < size; ++j) out[j] += weights[i] * value[j];
    }
    scale_row(out, 1 / sum, size, out);
    write_row(out, query.of(a.output, size), 0);
  });
}

void install(Kernels& kernels) {
  kernels.attention = attention;
  kernels.attention_backward = attention_backward;
  kernels.cached_attention = cached_attention;
}

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {
HWY_EXPORT(install);
void install_attention(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lockstep::cpu
#endif
