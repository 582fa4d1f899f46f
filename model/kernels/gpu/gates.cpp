// Products of one value with a function of another.
#include "model/kernels/gpu/gpu.hpp"
#include "model/kernels/gpu/warp_rows.hpp"

namespace lockstep::gpu {
namespace {

/// With no gradients it is the forward pass.
struct GatePacks {
  Gating of;
  Matrix out;
  GatingGradients d;

  template <int width>
  LOCKSTEP_INLINE void run(Index row, Index column) const {
    const Fetched<width> inputs = fetch<width>(of.input, row, column);
    const Fetched<width> given =
        d.output.empty() ? Fetched<width>{} : fetch<width>(d.output, row, column);
    Floats<width> gates;
    if (of.is_by_row()) {
      const float gate = of.gate.load(row, 0);
      for (int i = 0; i < width; ++i) gates[i] = gate;
    } else {
      gates = load<width>(of.gate, row, column);
    }
    Floats<width> x = inputs.widened(of.input.dtype);
    Floats<width> dy = given.widened(d.output.dtype);
    LOCKSTEP_UNROLL
    for (int i = 0; i < width; ++i) {
      const Sloped factor = evaluate(of.function, gates[i], 0);
      gates[i] = dy[i] * x[i] * factor.slope;
      x[i] *= factor.value;
      dy[i] *= factor.value;
    }
    if (!out.empty()) store(out, row, column, x);
    if (d.output.empty()) return;
    store(d.gate, row, column, gates);
    store(d.input, row, column, dy);
  }

  void launch(const ExecSpace& space) const {
    const bool packed = has_packs(4, {of.input, out, d.output, d.input}) &&
                        (of.is_by_row() || has_packs(4, {of.gate, d.gate}));
    for_each_pack<4>(space, "gate", of.input.rows, of.input.columns, packed, *this);
  }
};

/// The backward pass of a gate on whole rows, whose gradient is a sum.
struct RowGateGradients {
  using Shared = Array<float, workers>;

  Gating of;
  Matrix out;
  GatingGradients d;

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    PerWorker<Sloped> factor;
    step_on_rows(team, of.input.rows, [&](const RowWorker& own, int worker) {
      factor[worker] = evaluate(of.function, of.gate.load(own.row, 0), 0);
      float sum = 0;
      for (Index i = own.lane; i < of.input.columns; i += warp) {
        const float x = of.input.load(own.row, i);
        const float dy = d.output.load(own.row, i);
        sum += dy * x;
        if (!out.empty()) out.store(own.row, i, factor[worker].value * x);
        d.input.store(own.row, i, factor[worker].value * dy);
      }
      team.shared[worker] = sum;
    });
    step_on_rows(team, of.input.rows, [&](const RowWorker& own, int worker) {
      if (own.lane == 0) d.gate.store(own.row, 0, own.sum_of(team.shared) * factor[worker].slope);
    });
  }
};

/// Its rows are heads, so that a warp reads neighbouring log sums.
struct AddSinks {
  Sinks of;

  template <int width>
  LOCKSTEP_INLINE void run(Index head, Index token) const {
    const float sink = of.logits.load(0, head);
    float& log_sum = of.log_sums.floats(head)[token];
    const float lesser = quick_exp(-fabsf(log_sum - sink));
    const float larger_share = quick_reciprocal(1 + lesser);
    const bool leads = log_sum >= sink;
    of.shares.floats(token)[head] = leads ? larger_share : lesser * larger_share;
    of.slopes.floats(token)[head] = leads ? -lesser * larger_share : -larger_share;
    log_sum = fmaxf(log_sum, sink) + logf(1 + lesser);
  }
};

}  // namespace

void install_gates(Kernels& kernels) {
  kernels.gate = [](const ExecSpace& space, const Gating& of, Matrix out) {
    GatePacks{of, out, {}}.launch(space);
  };
  kernels.gate_backward = [](const ExecSpace& space, const Gating& of, Matrix out,
                             const GatingGradients& d) {
    if (!of.is_by_row()) return GatePacks{of, out, d}.launch(space);
    for_each_warp_row(space, "gate_backward", of.input.rows, RowGateGradients{of, out, d});
  };
  kernels.add_sinks = [](const ExecSpace& space, const Sinks& of) {
    for_each_pack<1>(space, "add_sinks", of.log_sums.rows, of.log_sums.columns, AddSinks{of});
  };
}

}  // namespace lockstep::gpu
