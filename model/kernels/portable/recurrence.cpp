// Kernels that go along a row: the causal convolution and the gated delta rule.
#include "model/kernels/portable/delta_scans.hpp"

namespace lockstep::portable {
namespace {

LOCKSTEP_INLINE float convolved(const Convolution& of, Index token, Index column) {
  float sum = 0;
  for (int lag = 0; lag < Convolution::most_taps && lag <= of.positions[token]; ++lag) {
    sum += of.tap(column, lag) * of.input.load(token - lag, column);
  }
  return sum;
}

void convolve(const ExecSpace& space, const Convolution& given, Matrix out) {
  const Convolution of = given;
  for_each_index(
      space, "convolve", out.rows * out.columns, KOKKOS_LAMBDA(Index index) {
        const float sum = convolved(of, index / out.columns, index % out.columns);
        out.store(index / out.columns, index % out.columns, sum * logistic(sum));
      });
}

LOCKSTEP_INLINE float gradient_of_sum(const Convolution& of, const ConvolutionGradients& d,
                                      Index token, Index column) {
  const float sum = convolved(of, token, column);
  return d.output.load(token, column) * times_sigmoid(sum, sum, 1).slope;
}

void convolve_backward(const ExecSpace& space, const Convolution& given,
                       const ConvolutionGradients& gradients) {
  const Convolution of = given;
  const ConvolutionGradients d = gradients;
  const Index tokens = of.input.rows;
  const Index columns = of.input.columns;
  for_each_index(
      space, "convolve_backward.input", tokens * columns, KOKKOS_LAMBDA(Index index) {
        const Index token = index / columns;
        const Index column = index % columns;
        float sum = 0;
        for (int lag = 0; lag < Convolution::most_taps && token + lag < tokens; ++lag) {
          if (of.positions[token + lag] < lag) break;
          sum += of.tap(column, lag) * gradient_of_sum(of, d, token + lag, column);
        }
        d.input.store(token, column, sum);
      });
  for_each_index(
      space, "convolve_backward.weight", d.strips.rows * d.strips.columns,
      KOKKOS_LAMBDA(Index index) {
        const Index strip = index / d.strips.columns;
        const Index element = index % d.strips.columns;
        const Index column = element / of.weight.columns;
        const Index lag = of.weight.columns - 1 - element % of.weight.columns;
        float sum = 0;
        for (Index token = strip * Convolution::strip;
             token < (strip + 1) * Convolution::strip && token < tokens; ++token) {
          if (of.positions[token] < lag) continue;
          sum += gradient_of_sum(of, d, token, column) * of.input.load(token - lag, column);
        }
        d.strips.store(strip, element, sum);
      });
}

void carry_convolution(const ExecSpace& space, const Convolution& given, RowBounds rows,
                       const Carried& given_carried, Matrix out) {
  const Convolution of = given;
  const Carried carried = given_carried;
  for_each_index(
      space, "carry_convolution", rows.count * out.columns, KOKKOS_LAMBDA(Index index) {
        constexpr int kept = Convolution::most_taps - 1;
        const Index row = index / out.columns;
        const Index column = index % out.columns;
        const Index last = rows.starts[row + 1] - 1;
        float* history = carried.of_row(row) + column * kept;  // The latest comes first.
        const auto lagged = [&](int lag) {
          if (last - lag >= rows.starts[row]) return of.input.load(last - lag, column);
          return carried.continues ? history[lag - 1] : 0.0F;
        };
        if (carried.continues) {
          float sum = 0;
          for (int lag = 0; lag <= kept; ++lag) sum += of.tap(column, lag) * lagged(lag);
          out.store(last, column, sum * logistic(sum));
        }
        for (int lag = kept - 1; lag >= 0; --lag) history[lag] = lagged(lag);
      });
}

/// A thread's line, which reads each token's vectors from where they lie.
template <class Scan>
struct PlainLine {
  const Scan& scan;
  const ScanPlace& at;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): it is also device code
  float values[DeltaShape::most_head_size] = {};
  float running = 0;

  LOCKSTEP_INLINE void scale(float factor) {
    for (Index i = 0; i < scan.length(); ++i) values[i] *= factor;
  }
  LOCKSTEP_INLINE void add(int vector, float factor) {
    for (Index i = 0; i < scan.length(); ++i)
      values[i] += factor * scan.element(vector, at.token, at.head, i);
  }
  LOCKSTEP_INLINE float dot(int vector) const {
    float sum = 0;
    for (Index i = 0; i < scan.length(); ++i)
      sum += values[i] * scan.element(vector, at.token, at.head, i);
    return sum;
  }
  LOCKSTEP_INLINE float dot_with(const float* other) const {
    float sum = 0;
    for (Index i = 0; i < scan.length(); ++i) sum += values[i] * other[i];
    return sum;
  }
  LOCKSTEP_INLINE void load(const float* from, Index step) {
    for (Index i = 0; i < scan.length(); ++i) values[i] = from[i * step];
  }
  LOCKSTEP_INLINE void store(float* to, Index step) const {
    for (Index i = 0; i < scan.length(); ++i) to[i * step] = values[i];
  }
};

template <class Scan>
struct ScanOfThread {
  Scan scan;

  LOCKSTEP_INLINE void operator()(Index index) const {
    const DeltaRule& a = scan.a;
    ScanPlace at{};
    at.row = index / scan.lines() / a.shape.value_heads;
    at.head = index / scan.lines() % a.shape.value_heads;
    at.line = index % scan.lines();
    const Index start = a.rows.starts[at.row];
    const Index length = a.rows.starts[at.row + 1] - start;
    PlainLine<Scan> line{scan, at};
    for (Index turn = 0; turn < length; ++turn) {
      at.position = Scan::is_reversed ? length - 1 - turn : turn;
      at.token = start + at.position;
      at.is_last = at.position + 1 == length;
      const DeltaGates gates = a.gates(at.token, at.head);
      at.decay = expf(gates.log_decay);
      at.strength = gates.strength;
      scan.step(at, line);
    }
  }
};

template <class Body>
struct SumOfThread {
  Body body;
  Index columns;

  LOCKSTEP_INLINE void operator()(Index index) const { body(index / columns, index % columns); }
};

struct ThreadScanner {
  template <class Body>
  static void sum(const ExecSpace& space, Index tokens, Index columns, const Body& body) {
    for_each_index(space, "delta_rule_backward", tokens * columns,
                   SumOfThread<Body>{body, columns});
  }
  template <class Scan>
  static void run(const ExecSpace& space, const Scan& scan) {
    for_each_index(space, "delta_rule", scan.a.rows.count * scan.a.shape.value_heads * scan.lines(),
                   ScanOfThread<Scan>{scan});
  }
};

}  // namespace

void install_recurrence(Kernels& kernels) {
  kernels.convolve = convolve;
  kernels.convolve_backward = convolve_backward;
  kernels.carry_convolution = carry_convolution;
  kernels.delta_rule = [](const ExecSpace& space, const DeltaRule& a) {
    ThreadScanner::run(space, OutputScan{{{a}}});
  };
  kernels.delta_rule_backward = scan_backward<ThreadScanner>;
}

}  // namespace lockstep::portable
