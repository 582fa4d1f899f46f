// Attention in tiles of scores that stay in cache. Keys after a tile's last query are skipped.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/cpu/attention.cpp"
#include <hwy/foreach_target.h>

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

/// Scores of a tile, in rows padded to whole vectors. Keys after the query score minus infinity.
Matrix masked_scores(const Attention& a, const Span& queries, const Matrix& q, const Span& keys,
                     const Matrix& k, float* buffer) {
  const Matrix scores{buffer, DType::fp32, queries.count, keys.count, round_up(keys.count, 16)};
  sgemm(a.scale(), plain(q), transposed(k), 0, scores);
  for (Index i = 0; i < queries.count; ++i) {
    const Index visible = std::clamp<Index>(queries.first + i + 1 - keys.first, 0, keys.count);
    std::fill(scores.floats(i) + visible, scores.floats(i) + scores.stride, -INFINITY);
  }
  return scores;
}

Span keys_from(const Attention& a, Index first, const Span& queries) {
  return {first, std::min(key_tile, queries.end() - first), queries.head / a.heads_per_key()};
}

void attend(const Attention& a, Index row_start, const Span& queries) {
  const Index size = a.head_size;
  TileMemory memory(size);
  float* score_buffer = memory.take(query_tile, key_tile);
  float* key_buffer = memory.take(key_tile, size);
  const Matrix q = widened_copy(queries.of(a.queries, size), memory.take(query_tile, size));
  const Matrix out = Matrix::dense(memory.take(query_tile, size), DType::fp32, queries.count, size);
  std::array<float, query_tile> highest;
  std::array<float, query_tile> sums{};
  highest.fill(-INFINITY);

  for (Index first = row_start; first < queries.end(); first += key_tile) {
    const Span keys = keys_from(a, first, queries);
    const Matrix k = widened_copy(keys.of(a.keys, size), key_buffer);
    const Matrix weights = masked_scores(a, queries, q, keys, k, score_buffer);
    for (Index i = 0; i < queries.count; ++i) {
      const float raised = std::max(highest[i], highest_of(weights.floats(i), weights.stride));
      if (first > row_start && raised > highest[i]) {
        const float shrink = std::exp(highest[i] - raised);
        sums[i] *= shrink;
        scale_row(out.floats(i), shrink, size, out.floats(i));
      }
      highest[i] = raised;
      sums[i] += exponentiate(weights.floats(i), raised, weights.stride);
    }
    const Matrix v = widened_copy(keys.of(a.values, size), key_buffer);
    sgemm(1, plain(weights), plain(v), first > row_start ? 1 : 0, out);
  }
  for (Index i = 0; i < queries.count; ++i) {
    scale_row(out.floats(i), 1 / sums[i], size, out.floats(i));
    write_row(out.floats(i), queries.of(a.output, size), i);
    a.log_sums.floats(queries.head)[queries.first + i] = highest[i] + std::log(sums[i]);
  }
}

void attention(const ExecSpace& space, const Attention& a) {
  struct Task {
    Index row_start;
    Index first;
    Index count;
  };
  std::vector<Task> tasks;
  for (Index row = 0; row < a.rows; ++row) {
    const Index end = a.row_starts[row + 1];
    for (Index first = a.row_starts[row]; first < end; first += query_tile) {
      tasks.push_back({a.row_starts[row], first, std::min(query_tile, end - first)});
    }
  }
  const auto count = static_cast<Index>(tasks.size());
  run_tasks(space, "attention", count * a.heads(), [&](Index index) HWY_ATTR {
    // Late tiles see the most keys, so they go first.
    const Task& task = tasks[count - 1 - index % count];
    attend(a, task.row_start, {task.first, task.count, index / count});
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

void attend_backward(const Attention& a, const AttentionGradients& d, Index row_start,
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

  for (Index first = row_start; first < queries.end(); first += key_tile) {
    const Span keys = keys_from(a, first, queries);
    const Matrix k = widened_copy(keys.of(a.keys, size), key_buffer);
    const Matrix v = widened_copy(keys.of(a.values, size), value_buffer);
    const Matrix weights = masked_scores(a, queries, q, keys, k, weight_buffer);
    Matrix slopes = weights;
    slopes.data = slope_buffer;
    sgemm(1, plain(d_out), transposed(v), 0, slopes);
    for (Index i = 0; i < queries.count; ++i) {
      float* weight = weights.floats(i);
      float* slope = slopes.floats(i);
      exponentiate(weight, log_sums[i], weights.stride);
      for_each_vector(keys.count, [&](auto at) HWY_ATTR {
        at.store(hn::Mul(at.load(weight), hn::Sub(at.load(slope), splat(mean_slopes[i]))), slope);
      });
    }
    sgemm(a.scale(), plain(slopes), plain(k), first > row_start ? 1 : 0, dq);
    sgemm(a.scale(), transposed(slopes), plain(q), 1, share.keys.row_range(first, keys.count));
    sgemm(1, transposed(weights), plain(d_out), 1, share.values.row_range(first, keys.count));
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
    const Index start = a.row_starts[index / a.heads()];
    const Index end = a.row_starts[index / a.heads() + 1];
    const HeadShare share(a, d, head);
    std::fill(share.keys.floats(start), share.keys.floats(end), 0.0F);
    std::fill(share.values.floats(start), share.values.floats(end), 0.0F);
    for (Index first = start; first < end; first += query_tile) {
      attend_backward(a, d, start, {first, std::min(query_tile, end - first), head});
    }
  });
  const auto sum_tokens = [&](Index begin, Index end) HWY_ATTR {
    for (Index head = 0; head < a.keys.columns / a.head_size; ++head) {
      sum_shares(a, d, {begin, end - begin, head});
    }
  };
  run_ranges(space, "attention_backward.sum", a.keys.rows, query_tile, sum_tokens);
}

void install(Kernels& kernels) {
  kernels.attention = attention;
  kernels.attention_backward = attention_backward;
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
