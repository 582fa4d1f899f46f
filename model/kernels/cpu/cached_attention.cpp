// The attention of one new token to a cache, with the bits that it has in training.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/cpu/cached_attention.cpp"
#include <hwy/foreach_target.h>

#include <cfloat>
#include <numeric>
#include <utility>

#include "model/kernels/cpu/attention_tiles.hpp"
#include "model/kernels/cpu/packing-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

/// One token's heads that share a key head, in one pass over its cache. A vector holds several
/// keys, where training's holds several queries, but each element goes through the same steps.
class CachedQuery {
 public:
  CachedQuery(const CachedAttention& a, Index query, Index first_head, Index heads)
      : a_(a),
        query_(query),
        position_(a.positions[query]),
        first_head_(first_head),
        heads_(heads),
        staging_(thread_scratch(staging_floats + (a.head_size + heads) * padded_keys +
                                (2 * heads + key_tile) * round_up(a.head_size, strip_width) +
                                2 * heads)) {
    const Index size = a.head_size;
    float* next = staging_ + staging_floats;
    const auto take = [&](Index rows, Index columns) {
      const Index stride = round_up(columns, strip_width);
      return Matrix{std::exchange(next, next + rows * stride), DType::fp32, rows, columns, stride};
    };
    turned_keys_ = take(size, padded_keys);
    weights_ = take(heads, padded_keys);
    queries_ = take(heads, size);
    out_ = take(heads, size);
    values_ = take(key_tile, size);
    highest_ = next;
    sums_ = next + heads;
  }

  void attend() const {
    for (Index head = 0; head < heads_; ++head) {
      const float* query = read_row(of_head(a_.queries, head), query_, queries_.floats(head));
      scale_row(query, a_.scale(), a_.head_size, queries_.floats(head));
      highest_[head] = -FLT_MAX;
      sums_[head] = 0;
    }
    const Index own_first = a_.mask.first_key(position_);
    const Index first_of_tiles = a_.mask.first_key(position_ - position_ % query_tile);
    for (Index tile = first_of_tiles; tile <= position_; tile += key_tile) {
      const Index first = std::max(tile, own_first);
      add_keys(first, std::min(tile + key_tile, position_ + 1) - first, tile > first_of_tiles);
    }
    for (Index head = 0; head < heads_; ++head) finish(head);
  }

 private:
  static constexpr Index padded_keys = (key_tile + strip_width - 1) / strip_width * strip_width;

  Matrix of_head(const Matrix& all, Index head) const {
    return all.column_range((first_head_ + head) * a_.head_size, a_.head_size);
  }
  Matrix cached(const Matrix& cache, Index first, Index count) const {
    return cache.row_range(a_.slots[query_] - position_ + first, count)
        .column_range(a_.key_column(first_head_), a_.head_size);
  }

  void add_keys(Index first, Index count, bool has_earlier) const {
    const Matrix keys = cached(a_.keys, first, count);
    Matrix values = cached(a_.values, first, count);
    for (Index row = 0; row < count; row += strip_width) {
      const Matrix strip = staged_rows(keys, row, staging_);
      for (Index i = row; i < row + strip.rows; ++i) {
        for (Index column = 0; column < a_.head_size; column += strip_width)
          fetch_ahead(values.address(i, column));
      }
      turn_into_strip(strip, turned_keys_.floats() + row, turned_keys_.stride);
    }
    const Matrix weights = weights_.column_range(0, count);
    multiply_in_cache(plain(queries_), turned_keys_, {}, weights);
    for (Index head = 0; head < heads_; ++head) {
      const float shrink = turn_into_weights(head, first, count);
      if (has_earlier) scale_row(out_.floats(head), shrink, a_.head_size, out_.floats(head));
    }
    if (values.dtype != DType::fp32 || a_.head_size % vector_width != 0) {
      for (Index row = 0; row < count; ++row) {
        widen_row(values, row, values_.floats(row));
        std::fill(values_.floats(row) + a_.head_size, values_.floats(row + 1), 0.0F);
      }
      values = values_.row_range(0, count);
    }
    multiply_in_cache(plain(weights), values, has_earlier ? out_ : Matrix{}, out_);
  }

  /// Returns what these keys do to the weights of the earlier ones.
  float turn_into_weights(Index head, Index first, Index count) const {
    float* line = weights_.floats(head);
    const Index padded = round_up(count, vector_width);
    std::fill(line + count, line + padded, -INFINITY);
    for (Index i = 0; a_.mask.block > 0 && i < count; ++i) {
      if (a_.mask.skips(first_head_ + head, position_, first + i)) line[i] = -INFINITY;
    }
    for (WholeVector at{0}; a_.score_cap > 0 && at.offset < count; at.offset += vector_width) {
      Vector slope;
      at.store(soft_cap(at.load(line), a_.score_cap, slope), line);
    }
    const float before = highest_[head];
    highest_[head] = std::max(before, highest_of(line, padded));
    exponentiate(line, highest_[head], padded);
    const float sum = std::accumulate(line, line + count, 0.0F);
    const Vector shrink = exp_of_negative(splat(before - highest_[head]));
    sums_[head] = hn::GetLane(hn::MulAdd(splat(sums_[head]), shrink, splat(sum)));
    return hn::GetLane(shrink);
  }

  void finish(Index head) const {
    const Matrix output = of_head(a_.output, head);
    float* line = out_.floats(head);
    scale_row(line, 1 / sums_[head], a_.head_size, line);
    write_row(line, output, query_);
    if (a_.sinks.empty()) return;
    const float lead =
        highest_[head] + std::log(sums_[head]) - a_.sinks.load(0, first_head_ + head);
    scale_row(read_row(output, query_, line), hn::GetLane(sigmoid(splat(lead))), a_.head_size,
              line);
    write_row(line, output, query_);
  }

  const CachedAttention& a_;
  Index query_, position_, first_head_, heads_;
  float* staging_;
  Matrix turned_keys_, weights_, queries_, out_, values_;
  float* highest_;
  float* sums_;
};

void cached_attention(const ExecSpace& space, const CachedAttention& a) {
  const Index key_heads = a.keys.columns / a.head_size;
  const Index heads = a.heads() / key_heads;
  run_tasks(space, "cached_attention", a.queries.rows * key_heads, [&](Index index) HWY_ATTR {
    CachedQuery(a, index / key_heads, index % key_heads * heads, heads).attend();
  });
}

void install(Kernels& kernels) { kernels.cached_attention = cached_attention; }

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {
HWY_EXPORT(install);
void install_cached_attention(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lockstep::cpu
#endif
