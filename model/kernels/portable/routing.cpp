// The choice of experts, with a thread to a token.
#include "model/kernels/portable/portable.hpp"

namespace lockstep::portable {
namespace {

struct Softmax {
  const float* logits;
  float highest = -INFINITY;
  float sum = 0;

  LOCKSTEP_INLINE Softmax(const Matrix& all, Index token) : logits(all.floats(token)) {
    for (Index i = 0; i < all.columns; ++i) {
      if (logits[i] > highest) highest = logits[i];
    }
    for (Index i = 0; i < all.columns; ++i) sum += expf(logits[i] - highest);
  }

  LOCKSTEP_INLINE float operator[](Index i) const { return expf(logits[i] - highest) / sum; }
};

void route(const ExecSpace& space, const Route& given, Matrix probabilities, Matrix weights) {
  const Route of = given;
  for_each_index(
      space, "route", of.logits.rows, KOKKOS_LAMBDA(Index token) {
        Merit merit = highest_merit;
        for (Index j = 0; j < of.chosen; ++j) {
          merit = best_merit(of.logits, token, merit);
          of.choices_of(token)[j] = expert_of(merit);
        }
        const Softmax softmax(of.logits, token);
        for (Index i = 0; i < of.logits.columns; ++i) probabilities.store(token, i, softmax[i]);
        RoutedToken routed(of, token);
        routed.take_softmax(softmax.highest, softmax.sum);
        for (Index j = 0; j < of.chosen; ++j) weights.store(token, j, routed.weight(j));
      });
}

void route_backward(const ExecSpace& space, const Route& given, const RouteGradients& gradients) {
  const Route of = given;
  const RouteGradients d = gradients;
  for_each_index(
      space, "route_backward", of.logits.rows, KOKKOS_LAMBDA(Index token) {
        const Softmax softmax(of.logits, token);
        RoutedToken routed(of, token);
        routed.take_softmax(softmax.highest, softmax.sum);
        const auto slope = [&](Index i) {
          return d.probabilities.empty() ? 0 : d.probabilities.load(0, i);
        };
        const float mean = routed.mean_slope(d);
        float offset = of.renormalises ? 0 : mean;
        for (Index i = 0; i < of.logits.columns; ++i) offset += softmax[i] * slope(i);
        for (Index i = 0; i < of.logits.columns; ++i) {
          routed.store_gradients(d, i, softmax[i] * (slope(i) - offset), mean);
        }
      });
}

}  // namespace

void install_routing(Kernels& kernels) {
  kernels.route = route;
  kernels.route_backward = route_backward;
}

}  // namespace lockstep::portable
