// The choice of experts, and the moves of rows to them and back.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/cpu/routing.cpp"
#include <hwy/foreach_target.h>

#include "model/kernels/cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

void gather_rows(const ExecSpace& space, Matrix table, const std::int32_t* indices, Matrix out) {
  for_each_row<1>(space, "gather_rows", out, [&](Index row, const auto& buffers) HWY_ATTR {
    write_row(read_row(table.column_range(0, out.columns), indices[row], buffers[0]), out, row);
  });
}

void scatter_rows(const ExecSpace& space, Matrix source, const std::int32_t* indices,
                  Matrix table) {
  for_each_row<1>(space, "scatter_rows", source, [&](Index row, const auto& buffers) HWY_ATTR {
    write_row(read_row(source, row, buffers[0]), table.column_range(0, source.columns),
              indices[row]);
  });
}

void add_rows(const ExecSpace& space, Matrix source, Matrix factors, const std::int32_t* indices,
              Matrix table) {
  for_each_row<1>(space, "add_rows", source, [&](Index row, const auto& buffers) HWY_ATTR {
    const float* values = read_row(source, row, buffers[0]);
    const Vector factor = splat(factors.empty() ? 1 : factors.load(row, 0));
    float* sums = table.floats(indices[row]);
    for_each_vector(source.columns, [&](auto at) HWY_ATTR {
      at.store(hn::MulAdd(factor, at.load(values), at.load(sums)), sums);
    });
  });
}

/// Writes a token's softmax. Its choices must be known.
HWY_INLINE RoutedToken take_softmax(const Route& of, Index token, float* probabilities) {
  const Index experts = of.logits.columns;
  std::copy_n(of.logits.floats(token), experts, probabilities);
  const float highest = highest_of(probabilities, experts);
  const float sum = exponentiate(probabilities, highest, experts);
  scale_row(probabilities, 1 / sum, experts, probabilities);
  RoutedToken routed(of, token);
  routed.take_softmax(highest, sum);
  return routed;
}

void route(const ExecSpace& space, const Route& of, Matrix probabilities, Matrix weights) {
  run_ranges(space, "route", of.logits.rows, 64, [&](Index begin, Index end) HWY_ATTR {
    std::vector<Merit> merits(of.logits.columns);
    for (Index token = begin; token < end; ++token) {
      const float* logits = of.logits.floats(token);
      for (Index i = 0; i < of.logits.columns; ++i) merits[i] = merit_of(logits[i], i);
      const auto last = merits.begin() + of.chosen;
      std::partial_sort(merits.begin(), last, merits.end(), std::greater<>());
      std::transform(merits.begin(), last, of.choices_of(token), expert_of);
      const RoutedToken routed = take_softmax(of, token, probabilities.floats(token));
      for (Index j = 0; j < of.chosen; ++j) weights.floats(token)[j] = routed.weight(j);
    }
  });
}

void route_backward(const ExecSpace& space, const Route& of, const RouteGradients& d) {
  const Index experts = of.logits.columns;
  for_each_row<1>(
      space, "route_backward", of.logits, [&](Index token, const auto& buffers) HWY_ATTR {
        float* values = buffers[0];
        const RoutedToken routed = take_softmax(of, token, values);
        const float mean = routed.mean_slope(d);
        const float* slopes = d.probabilities.empty() ? nullptr : d.probabilities.floats();
        const float offset =
            (of.renormalises ? 0 : mean) + (slopes == nullptr ? 0 : dot(values, slopes, experts));
        for (Index i = 0; i < experts; ++i)
          values[i] *= (slopes == nullptr ? 0 : slopes[i]) - offset;
        const bool has_scales = !d.expert_scales.empty();
        if (has_scales) std::fill_n(d.expert_scales.floats(token), experts, 0.0F);
        for (Index j = 0; j < of.chosen; ++j) {
          const Index expert = of.choices_of(token)[j];
          values[expert] += routed.logit_slope(d, j, mean);
          if (has_scales) d.expert_scales.floats(token)[expert] = routed.scale_slope(d, j);
        }
        write_row(values, d.logits, token);
      });
}

void install(Kernels& kernels) {
  kernels.gather_rows = gather_rows;
  kernels.scatter_rows = scatter_rows;
  kernels.add_rows = add_rows;
  kernels.route = route;
  kernels.route_backward = route_backward;
}

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {
HWY_EXPORT(install);
void install_routing(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lockstep::cpu
#endif
