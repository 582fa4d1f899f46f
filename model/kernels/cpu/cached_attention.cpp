// The attention of one new token to a cache.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/cpu/cached_attention.cpp"
#include <hwy/foreach_target.h>

#include "model/kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

void cached_attention(const ExecSpace& space, const CachedAttention& a) {
  const Index size = a.head_size;
  run_tasks(space, "cached_attention", a.queries.rows * a.heads(), [&](Index index) HWY_ATTR {
    const Index head = index % a.heads();
    const Index query = index / a.heads();
    const Index own = a.positions[query];
    const Index first = a.sight.first_key(own);
    const Index count = own - first + 1;
    const auto seen = [&](const Matrix& cache) {
      return cache.row_range(a.slots[query] - own + first, count)
          .column_range(a.key_column(head), size);
    };
    const Matrix keys = seen(a.keys);
    const Matrix values = seen(a.values);
    float* out = thread_scratch(3 * size + count);
    float* buffer = out + size;
    const float* q = read_row(a.queries.column_range(head * size, size), query, out + 2 * size);
    float* weights = out + 3 * size;
    for (Index i = 0; i < count; ++i) {
      weights[i] = a.sight.skips(head, own, first + i)
                       ? -INFINITY
                       : dot(q, read_row(keys, i, buffer), size) * a.scale();
    }
    const float sum = exponentiate(weights, highest_of(weights, count), count);
    std::fill_n(out, size, 0.0F);
    for (Index i = 0; i < count; ++i) {
      const float* value = read_row(values, i, buffer);
      for (Index j = 0; j < size; ++j) out[j] += weights[i] * value[j];
    }
    scale_row(out, 1 / sum, size, out);
    write_row(out, a.output.column_range(head * size, size), query);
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
