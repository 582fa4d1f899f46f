// The attention of one new token to a cache.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/cpu/cached_attention.cpp"
#include <hwy/foreach_target.h>

#include "model/kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

/// Runs `body(i, row)` on each row in fp32. They lie far apart, so it fetches them ahead.
template <class Body>
HWY_INLINE void for_each_cached(const Matrix& rows, float* buffer, const Body& body) {
  constexpr Index ahead = 6;
  for (Index i = 0; i < rows.rows; ++i) {
    for (Index column = 0; i + ahead < rows.rows && column < rows.columns; column += 16) {
      __builtin_prefetch(rows.address(i + ahead, column));
    }
    body(i, read_row(rows, i, buffer));
  }
}

/// All heads that share a key head, in one pass over its cache.
void attend_to_cache(const CachedAttention& a, Index query, Index first_head, Index heads) {
  const Index size = a.head_size;
  const Index own = a.positions[query];
  const Index first = a.mask.first_key(own);
  const Index count = own - first + 1;
  const auto seen = [&](const Matrix& cache) {
    return cache.row_range(a.slots[query] - own + first, count)
        .column_range(a.key_column(first_head), size);
  };
  const auto of_heads = [&](const Matrix& all) {
    return all.column_range(first_head * size, heads * size);
  };
  float* out = thread_scratch((2 * heads + 1) * size + heads * count);
  float* buffer = out + 2 * heads * size;
  float* weights = buffer + size;
  const float* q = read_row(of_heads(a.queries), query, out + heads * size);
  const float scale = a.scale();

  for_each_cached(seen(a.keys), buffer, [&](Index i, const float* key) HWY_ATTR {
    for (Index head = 0; head < heads; ++head) {
      weights[head * count + i] =
          a.mask.skips(first_head + head, own, first + i)
              ? -INFINITY
              : capped_score(dot(q + head * size, key, size) * scale, a.score_cap).value;
    }
  });
  for (Index head = 0; head < heads; ++head) {
    float* line = weights + head * count;
    const float sink = a.sinks.empty() ? -INFINITY : a.sinks.load(0, first_head + head);
    const float highest = std::max(highest_of(line, count), sink);
    scale_row(line, 1 / (exponentiate(line, highest, count) + std::exp(sink - highest)), count,
              line);
  }
  std::fill_n(out, heads * size, 0.0F);
  for_each_cached(seen(a.values), buffer, [&](Index i, const float* value) HWY_ATTR {
    for (Index head = 0; head < heads; ++head) {
      const Vector weight = splat(weights[head * count + i]);
      float* sum = out + head * size;
      for_each_vector(size, [&](auto at) HWY_ATTR {
        at.store(hn::MulAdd(weight, at.load(value), at.load(sum)), sum);
      });
    }
  });
  write_row(out, of_heads(a.output), query);
}

void cached_attention(const ExecSpace& space, const CachedAttention& a) {
  const Index key_heads = a.keys.columns / a.head_size;
  const Index heads = a.heads() / key_heads;
  run_tasks(space, "cached_attention", a.queries.rows * key_heads, [&](Index index) HWY_ATTR {
    attend_to_cache(a, index / key_heads, index % key_heads * heads, heads);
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
