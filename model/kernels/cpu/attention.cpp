// Attention in tiles of scores that stay in cache. Keys that the mask hides from a whole tile are
// skipped. A tile has a row for each key, so that a vector holds several queries and a softmax
// needs no sum across it.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/cpu/attention.cpp"
#include <hwy/foreach_target.h>

#include <cfloat>
#include <utility>
#include <vector>

#include "model/kernels/cpu/attention_tiles.hpp"
#include "model/kernels/cpu/packing-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

static_assert(key_tile % register_rows == 0);

using ByQuery = std::array<float, query_tile>;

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

/// Hands out fp32 tiles of the thread's scratch memory.
class TileMemory {
 public:
  explicit TileMemory(Index head_size)
      : head_size_(head_size),
        staging_(thread_scratch(staging_floats + 2 * (key_tile + head_size) * padded(query_tile) +
                                (2 * key_tile + 3 * query_tile) * padded(head_size))),
        next_(staging_ + staging_floats) {}

  Matrix take(Index rows, Index columns) {
    return {std::exchange(next_, next_ + rows * padded(columns)), DType::fp32, rows, columns,
            padded(columns)};
  }
  Matrix take_heads(Index rows) { return take(rows, head_size_); }
  /// The transpose of a tile of heads, times a factor.
  Matrix take_turned(const Matrix& heads, float factor) {
    const Matrix turned = take(head_size_, heads.rows);
    turn_into(heads, staging_, turned);
    for (Index row = 0; row < turned.rows; ++row) {
      scale_row(turned.floats(row), factor, round_up(turned.columns, strip_width),
                turned.floats(row));
    }
    return turned;
  }

 private:
  /// An odd number of cache lines, which spreads a column over all sets of the cache.
  static Index padded(Index columns) { return (ceil_div(columns, strip_width) | 1) * strip_width; }

  Index head_size_;
  float* staging_;
  float* next_;
};

/// Fills the first rows of `room`, and pads them with zeros.
Matrix copied(const Matrix& tile, const Matrix& room) {
  for (Index row = 0; row < tile.rows; ++row) {
    widen_row(tile, row, room.floats(row));
    std::fill(room.floats(row) + tile.columns,
              room.floats(row) + round_up(tile.columns, vector_width), 0.0F);
  }
  return room.row_range(0, tile.rows);
}

/// A row of the batch.
struct Row {
  Index start;
  Index length;

  Row(const Attention& a, Index number)
      : start(a.row_starts[number]), length(a.row_starts[number + 1] - start) {}

  Index end() const { return start + length; }
  Index first_key(const Attention& a, Index query) const {
    return start + a.mask.first_key(query - start);
  }
  Index end_of_keys(const Attention& a, Index query) const {
    return start + a.mask.last_key(query - start, length) + 1;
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

/// Gives keys that the mask hides from a query a score of minus infinity.
void apply_mask(const Attention& a, const Row& row, const Span& queries, const Span& keys,
                const Matrix& scores) {
  const Index first = queries.first - row.start;
  const Index block = a.mask.block;
  for (Index i = 0; i < keys.count; ++i) {
    const Index key = keys.first + i - row.start;
    const auto hide = [&](Index begin, Index end) {
      std::fill(scores.floats(i) + std::clamp<Index>(begin - first, 0, queries.count),
                scores.floats(i) + std::clamp<Index>(end - first, 0, queries.count), -INFINITY);
    };
    hide(0, a.mask.first_query(key));
    hide(a.mask.last_query(key, row.length) + 1, row.length);
    if (block == 0) continue;
    for (Index query = first - first % block; query < first + queries.count; query += block) {
      if (a.mask.skips(queries.head, query, key)) hide(query, query + block);
    }
  }
}

void apply_cap(const Attention& a, const Matrix& scores) {
  for (Index key = 0; a.score_cap > 0 && key < scores.rows; ++key) {
    for (WholeVector at{0}; at.offset < scores.columns; at.offset += vector_width) {
      Vector slope;
      at.store(soft_cap(at.load(scores.floats(key)), a.score_cap, slope), scores.floats(key));
    }
  }
}

/// The masks of a tile's queries, laid out for vectors.
class TileDropout {
 public:
  TileDropout(const Attention& a, const Row& row, const Span& queries)
      : row_start_(row.start), count_(a.dropout.is_on() ? queries.count : 0) {
    for (Index i = 0; i < count_; ++i) {
      common_ = a.dropout.mask(queries.first + i, queries.head);
      offsets_[i] = common_.offset;
      salts_[i] = common_.salt;
    }
  }

  void apply(const Span& keys, const Matrix& tile) const {
    const DropoutMask common = common_;
    for (Index key = keys.first; count_ > 0 && key < keys.end(); ++key) {
      float* HWY_RESTRICT line = tile.floats(key - keys.first);
      for (Index i = 0; i < count_; ++i) {
        line[i] *= DropoutMask{offsets_[i], salts_[i], common.threshold, common.scale}.factor(
            key - row_start_);
      }
    }
  }

 private:
  Index row_start_;
  Index count_;
  DropoutMask common_{};
  std::array<std::uint32_t, query_tile> offsets_{};
  std::array<std::uint32_t, query_tile> salts_{};
};

/// The softmaxes of a tile of queries over the keys so far.
struct RunningSoftmax {
  ByQuery highest;
  ByQuery sums{};
  ByQuery shrinks{};  ///< What the last keys did to the weights of the earlier ones.

  // Finite, since a query may see none of a tile's keys.
  RunningSoftmax() { highest.fill(-FLT_MAX); }

  void turn_into_weights(const Matrix& scores) {
    for (WholeVector at{0}; at.offset < scores.columns; at.offset += vector_width) {
      const Vector before = at.load(highest.data());
      Vector raised = before;
      for (Index key = 0; key < scores.rows; ++key)
        raised = hn::Max(raised, at.load(scores.floats(key)));
      Vector sum = splat(0);
      for (Index key = 0; key < scores.rows; ++key) {
        const Vector weight = exp_of_negative(hn::Sub(at.load(scores.floats(key)), raised));
        at.store(weight, scores.floats(key));
        sum = hn::Add(sum, weight);
      }
      const Vector shrink = exp_of_negative(hn::Sub(before, raised));
      at.store(raised, highest.data());
      at.store(shrink, shrinks.data());
      at.store(hn::MulAdd(at.load(sums.data()), shrink, sum), sums.data());
    }
  }
};

void attend(const Attention& a, const Row& row, const Span& queries) {
  const Index size = a.head_size;
  TileMemory memory(size);
  const Matrix score_room = memory.take(key_tile, queries.count);
  const Matrix key_room = memory.take_heads(key_tile);
  const Matrix turned_q = memory.take_turned(queries.of(a.queries, size), a.scale());
  const Matrix out = memory.take_heads(queries.count);
  const TileDropout dropout(a, row, queries);
  RunningSoftmax softmax;

  const Span first_keys = row.first_keys(a, queries);
  for (Span keys = first_keys; keys.count > 0; keys = row.keys_from(a, keys.end(), queries)) {
    const bool adds = keys.first > first_keys.first;
    const Matrix weights = score_room.row_range(0, keys.count);
    multiply_in_cache(plain(copied(keys.of(a.keys, size), key_room)), turned_q, {}, weights);
    apply_mask(a, row, queries, keys, weights);
    apply_cap(a, weights);
    softmax.turn_into_weights(weights);
    for (Index i = 0; adds && i < queries.count; ++i) {
      scale_row(out.floats(i), softmax.shrinks[i], size, out.floats(i));
    }
    dropout.apply(keys, weights);
    multiply_in_cache(transposed(weights), copied(keys.of(a.values, size), key_room),
                      adds ? out : Matrix{}, out);
  }
  for (Index i = 0; i < queries.count; ++i) {
    scale_row(out.floats(i), 1 / softmax.sums[i], size, out.floats(i));
    write_row(out.floats(i), queries.of(a.output, size), i);
    a.log_sums.floats(queries.head)[queries.first + i] =
        softmax.highest[i] + std::log(softmax.sums[i]);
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

/// share += tile heads. Rows that end inside a vector go through `room`.
void add_to_share(const Matrix& tile, const Matrix& heads, const Matrix& room,
                  const Matrix& share) {
  if (share.columns % vector_width == 0) return multiply_in_cache(plain(tile), heads, share, share);
  multiply_in_cache(plain(tile), heads, {}, room.row_range(0, share.rows));
  for (Index row = 0; row < share.rows; ++row) {
    for (Index i = 0; i < share.columns; ++i) share.floats(row)[i] += room.floats(row)[i];
  }
}

void attend_backward(const Attention& a, const AttentionGradients& d, const Row& row,
                     const Span& queries) {
  const Index size = a.head_size;
  TileMemory memory(size);
  const Matrix weight_room = memory.take(key_tile, queries.count);
  const Matrix slope_room = memory.take(key_tile, queries.count);
  const Matrix key_room = memory.take_heads(key_tile);
  const Matrix room = memory.take_heads(key_tile);
  const Matrix q = copied(queries.of(a.queries, size), memory.take_heads(queries.count));
  const Matrix d_out = copied(queries.of(d.output, size), memory.take_heads(queries.count));
  const Matrix turned_q = memory.take_turned(q, a.scale());
  const Matrix turned_d_out = memory.take_turned(d_out, 1);
  const Matrix dq = memory.take_heads(queries.count);
  const HeadShare share(a, d, queries.head);
  const TileDropout dropout(a, row, queries);
  const Vector scale = splat(a.scale());
  ByQuery log_sums{};
  ByQuery mean_slopes{};
  for (Index i = 0; i < queries.count; ++i) {
    log_sums[i] = a.log_sums.floats(queries.head)[queries.first + i];
    mean_slopes[i] =
        dot(d_out.floats(i), read_row(queries.of(a.output, size), i, room.floats()), size);
  }

  const Span first_keys = row.first_keys(a, queries);
  for (Span keys = first_keys; keys.count > 0; keys = row.keys_from(a, keys.end(), queries)) {
    const Matrix k = copied(keys.of(a.keys, size), key_room);
    const Matrix weights = weight_room.row_range(0, keys.count);
    const Matrix slopes = slope_room.row_range(0, keys.count);
    multiply_in_cache(plain(k), turned_q, {}, weights);
    apply_mask(a, row, queries, keys, weights);
    multiply_in_cache(plain(copied(keys.of(a.values, size), room)), turned_d_out, {}, slopes);
    dropout.apply(keys, slopes);
    for (Index key = 0; key < keys.count; ++key) {
      for (WholeVector at{0}; at.offset < queries.count; at.offset += vector_width) {
        Vector score = at.load(weights.floats(key));
        Vector slope = hn::Sub(at.load(slopes.floats(key)), at.load(mean_slopes.data()));
        if (a.score_cap > 0) {
          Vector of_cap;
          score = soft_cap(score, a.score_cap, of_cap);
          slope = hn::Mul(slope, of_cap);
        }
        const Vector weight = exp_of_negative(hn::Sub(score, at.load(log_sums.data())));
        at.store(weight, weights.floats(key));
        at.store(hn::Mul(weight, hn::Mul(slope, scale)), slopes.floats(key));
      }
    }
    multiply_in_cache(transposed(slopes), k, keys.first > first_keys.first ? dq : Matrix{}, dq);
    add_to_share(slopes, q, room, share.keys.row_range(keys.first, keys.count));
    dropout.apply(keys, weights);
    add_to_share(weights, d_out, room, share.values.row_range(keys.first, keys.count));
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

void add_sinks(const ExecSpace& space, const Sinks& of) {
  const Index tokens = of.shares.rows;
  run_ranges(space, "add_sinks", tokens, query_tile, [&](Index begin, Index end) HWY_ATTR {
    ByQuery shares;
    ByQuery rests;
    for (Index head = 0; head < of.logits.columns; ++head) {
      const float sink = of.logits.load(0, head);
      float* log_sums = of.log_sums.floats(head) + begin;
      for_each_vector(end - begin, [&](auto at) HWY_ATTR {
        const Vector lead = hn::Sub(at.load(log_sums), splat(sink));
        at.store(sigmoid(lead), shares.data());
        at.store(sigmoid(hn::Neg(lead)), rests.data());
      });
      for (Index i = 0; i < end - begin; ++i) {
        of.shares.floats(begin + i)[head] = shares[i];
        of.slopes.floats(begin + i)[head] = -rests[i];
        log_sums[i] = std::max(log_sums[i], sink) - std::log(std::max(shares[i], rests[i]));
      }
    }
  });
}

void install(Kernels& kernels) {
  kernels.add_sinks = add_sinks;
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
