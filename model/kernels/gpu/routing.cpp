// The choice of experts, with a warp to a token.
#include "model/kernels/gpu/gpu.hpp"
#include "model/kernels/gpu/warp_rows.hpp"

namespace lockstep::gpu {
namespace {

struct RouteScratch {
  Array<Merit, workers> merits;
  Array<float, workers> highest, sums, slopes;
};

/// Leaves each worker's highest logit, and then its parts of the softmax's sum and of the sum that
/// is weighted with `slopes`.
LOCKSTEP_INLINE void sum_softmax(const Team<RouteScratch>& team, const Matrix& logits,
                                 const Matrix& slopes) {
  RouteScratch& shared = team.shared;
  step_on_rows(team, logits.rows, [&](const RowWorker& own, int worker) {
    float highest = -INFINITY;
    for (Index i = own.lane; i < logits.columns; i += warp) {
      if (logits.floats(own.row)[i] > highest) highest = logits.floats(own.row)[i];
    }
    shared.highest[worker] = highest;
  });
  step_on_rows(team, logits.rows, [&](const RowWorker& own, int worker) {
    const float highest = own.highest_of(shared.highest);
    float sum = 0;
    float weighted = 0;
    for (Index i = own.lane; i < logits.columns; i += warp) {
      const float power = expf(logits.floats(own.row)[i] - highest);
      sum += power;
      if (!slopes.empty()) weighted += power * slopes.floats()[i];
    }
    shared.sums[worker] = sum;
    shared.slopes[worker] = weighted;
  });
}

struct ChooseExperts {
  using Shared = RouteScratch;

  Route of;
  Matrix probabilities, weights;

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    Shared& shared = team.shared;
    const Index tokens = of.logits.rows;
    PerWorker<Merit> bound;
    for (Index j = 0; j < of.chosen; ++j) {
      step_on_rows(team, tokens, [&](const RowWorker& own, int worker) {
        shared.merits[worker] =
            best_merit(of.logits, own.row, j == 0 ? highest_merit : bound[worker], own.lane, warp);
      });
      step_on_rows(team, tokens, [&](const RowWorker& own, int worker) {
        bound[worker] = own.highest_of(shared.merits);
        if (own.lane == 0) of.choices_of(own.row)[j] = expert_of(bound[worker]);
      });
    }
    sum_softmax(team, of.logits, {});
    step_on_rows(team, tokens, [&](const RowWorker& own, int /*worker*/) {
      const float highest = own.highest_of(shared.highest);
      const float sum = own.sum_of(shared.sums);
      for (Index i = own.lane; i < of.logits.columns; i += warp) {
        probabilities.floats(own.row)[i] = expf(of.logits.floats(own.row)[i] - highest) / sum;
      }
      RoutedToken routed(of, own.row);
      routed.take_softmax(highest, sum);
      for (Index j = own.lane; j < of.chosen; j += warp)
        weights.floats(own.row)[j] = routed.weight(j);
    });
  }
};

struct RouterGradients {
  using Shared = RouteScratch;

  Route of;
  RouteGradients d;

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    const Shared& shared = team.shared;
    sum_softmax(team, of.logits, d.probabilities);
    step_on_rows(team, of.logits.rows, [&](const RowWorker& own, int /*worker*/) {
      const float highest = own.highest_of(shared.highest);
      const float sum = own.sum_of(shared.sums);
      RoutedToken routed(of, own.row);
      routed.take_softmax(highest, sum);
      const float mean = routed.mean_slope(d);
      const float offset = (of.renormalises ? 0 : mean) + own.sum_of(shared.slopes) / sum;
      for (Index i = own.lane; i < of.logits.columns; i += warp) {
        const float slope = d.probabilities.empty() ? 0 : d.probabilities.floats()[i];
        const float probability = expf(of.logits.floats(own.row)[i] - highest) / sum;
        routed.store_gradients(d, i, probability * (slope - offset), mean);
      }
    });
  }
};

}  // namespace

void install_routing(Kernels& kernels) {
  kernels.route = [](const ExecSpace& space, const Route& of, Matrix probabilities,
                     Matrix weights) {
    for_each_warp_row(space, "route", of.logits.rows, ChooseExperts{of, probabilities, weights});
  };
  kernels.route_backward = [](const ExecSpace& space, const Route& of, const RouteGradients& d) {
    for_each_warp_row(space, "route_backward", of.logits.rows, RouterGradients{of, d});
  };
}

}  // namespace lockstep::gpu
