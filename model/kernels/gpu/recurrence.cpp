// Kernels that go along a row: the causal convolution and the gated delta rule.
#include "model/kernels/gpu/gpu.hpp"
#include "model/kernels/gpu/team.hpp"
#include "model/kernels/portable/delta_scans.hpp"

namespace lockstep::gpu {
namespace {

constexpr int taps = Convolution::most_taps;

/// A thread's view of one column: the last inputs, and their weights. The latest comes first.
struct ColumnWindow {
  const Convolution& of;
  Index column;
  Array<float, taps> weights;
  Array<float, taps> inputs;

  /// The next token to come is `token`.
  LOCKSTEP_INLINE ColumnWindow(const Convolution& convolution, Index token, Index own_column)
      : of(convolution), column(own_column) {
    LOCKSTEP_UNROLL
    for (int lag = 0; lag < taps; ++lag) {
      weights[lag] = of.tap(column, lag);
      inputs[lag] = lag < of.positions[token] ? of.input.load(token - 1 - lag, column) : 0;
    }
  }

  /// Moves on to a token, and returns its sum.
  LOCKSTEP_INLINE float take(Index token) {
    const bool starts_row = of.positions[token] == 0;
    LOCKSTEP_UNROLL
    for (int lag = taps - 1; lag > 0; --lag) inputs[lag] = starts_row ? 0 : inputs[lag - 1];
    inputs[0] = of.input.load(token, column);
    float sum = 0;
    LOCKSTEP_UNROLL
    for (int lag = 0; lag < taps; ++lag) sum += weights[lag] * inputs[lag];
    return sum;
  }
};

/// A thread takes a few tokens of a column, and so reads each input little more than once.
struct Convolve {
  static constexpr Index tokens = 16;

  Convolution of;
  Matrix out;

  template <int width>
  LOCKSTEP_INLINE void run(Index run, Index column) const {
    ColumnWindow window(of, run * tokens, column);
    for (Index token = run * tokens; token < (run + 1) * tokens && token < out.rows; ++token) {
      const float sum = window.take(token);
      out.store(token, column, sum * quick_reciprocal(1 + quick_exp(-sum)));
    }
  }
};

/// A thread takes a strip of a column, and the few tokens after it that see the strip's last.
struct ConvolveBackward {
  Convolution of;
  ConvolutionGradients d;

  template <int width>
  LOCKSTEP_INLINE void run(Index strip, Index column) const {
    const Index first = strip * Convolution::strip;
    const Index end =
        first + Convolution::strip < of.input.rows ? first + Convolution::strip : of.input.rows;
    ColumnWindow window(of, first, column);
    Array<float, taps> d_weights{};
    Array<float, taps> d_inputs{};
    for (Index token = first; token < end + taps - 1; ++token) {
      LOCKSTEP_UNROLL
      for (int lag = taps - 1; lag > 0; --lag) d_inputs[lag] = d_inputs[lag - 1];
      d_inputs[0] = 0;
      if (token < of.input.rows) {
        const float sum = window.take(token);
        const float slope = d.output.load(token, column) * times_sigmoid(sum, sum, 1).slope;
        LOCKSTEP_UNROLL
        for (int lag = 0; lag < taps; ++lag) {
          if (lag <= of.positions[token]) d_inputs[lag] += window.weights[lag] * slope;
          if (token < end) d_weights[lag] += window.inputs[lag] * slope;
        }
      }
      if (token - (taps - 1) >= first)
        d.input.store(token - (taps - 1), column, d_inputs[taps - 1]);
    }
    LOCKSTEP_UNROLL
    for (int lag = 0; lag < taps; ++lag) {
      if (lag < of.weight.columns)
        d.strips.floats(strip)[(column + 1) * of.weight.columns - 1 - lag] = d_weights[lag];
    }
  }
};

constexpr int line_size = DeltaShape::most_head_size;
using LinePacks = Array<Floats<4>, line_size / 4>;

/// A line of a state in registers. Shorter heads are padded with zeros, so every loop unrolls.
struct RegisterLine {
  Array<float, line_size> values;
  float running;
  int length;
  const LinePacks* vectors;  ///< The token's, in shared memory.

  LOCKSTEP_INLINE void scale(float factor) {
    for_each([&](int i) { values[i] *= factor; });
  }
  LOCKSTEP_INLINE void add(int vector, float factor) {
    for_each_with(vector,
                  [&](int i, float element) { values[i] = fmaf(factor, element, values[i]); });
  }
  LOCKSTEP_INLINE float dot(int vector) const {
    Array<float, 4> sums{};
    for_each_with(
        vector, [&](int i, float element) { sums[i % 4] = fmaf(values[i], element, sums[i % 4]); });
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }
  LOCKSTEP_INLINE float dot_with(const float* other) const {
    float sum = 0;
    for_each([&](int i) { sum += i < length ? values[i] * other[i] : 0; });
    return sum;
  }
  LOCKSTEP_INLINE void load(const float* from, Index step) {
    for_each([&](int i) {
      values[i] = i < length ? *from : 0;
      if (i + 1 < length) from += step;
    });
  }
  LOCKSTEP_INLINE void store(float* to, Index step) const {
    for_each([&](int i) {
      if (i < length) *to = values[i];
      if (i + 1 < length) to += step;
    });
  }

  template <class Body>
  LOCKSTEP_INLINE static void for_each(const Body& body) {
    LOCKSTEP_UNROLL
    for (int i = 0; i < line_size; ++i) body(i);
  }
  template <class Body>
  LOCKSTEP_INLINE void for_each_with(int vector, const Body& body) const {
    LOCKSTEP_UNROLL
    for (int pack = 0; pack < line_size / 4; ++pack) {
      const Floats<4> elements = vectors[vector][pack];
      LOCKSTEP_UNROLL
      for (int i = 0; i < 4; ++i) body(4 * pack + i, elements[i]);
    }
  }
};

/// A team to a row's head, and a worker to a line. All workers fetch a few tokens' vectors at a
/// time.
template <class Scan>
struct ScanOfTeam {
  static constexpr int tokens = 16;
  static constexpr int vectors = Scan::vector_count;

  struct Shared {
    Array<Array<LinePacks, vectors>, tokens> of_token;
    Array<float, tokens> decays, strengths;
  };

  Scan scan;

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    const DeltaRule& a = scan.a;
    Shared& shared = team.shared;
    const Index row = team.number() / a.shape.value_heads;
    const Index head = team.number() % a.shape.value_heads;
    const int start = a.rows.starts[row];
    const int length = a.rows.starts[row + 1] - start;
    const auto position_of = [&](int turn) { return Scan::is_reversed ? length - 1 - turn : turn; };
    PerWorker<RegisterLine> lines;
    team.step([&](int worker) {
      lines[worker] = {{}, 0, static_cast<int>(scan.length()), nullptr};
    });
    for (int done = 0; done < length; done += tokens) {
      const int count = length - done < tokens ? length - done : tokens;
      team.step([&](int worker) {
        for (int cell = worker; cell < count * vectors * line_size; cell += workers) {
          const int i = cell % line_size;
          const int vector = cell / line_size % vectors;
          const int turn = cell / line_size / vectors;
          shared.of_token[turn][vector][i / 4][i % 4] =
              i < scan.length() ? scan.element(vector, start + position_of(done + turn), head, i)
                                : 0;
        }
        if (worker >= count) return;
        const DeltaGates gates = a.gates(start + position_of(done + worker), head);
        shared.decays[worker] = expf(gates.log_decay);
        shared.strengths[worker] = gates.strength;
      });
      team.step([&](int worker) {
        for (int turn = 0; turn < count && worker < scan.lines(); ++turn) {
          const int position = position_of(done + turn);
          lines[worker].vectors = &shared.of_token[turn][0];
          scan.step({row, head, worker, start + position, position, position + 1 == length,
                     shared.decays[turn], shared.strengths[turn]},
                    lines[worker]);
        }
      });
    }
  }
};

template <class Body>
struct SumOfWorker {
  Body body;

  template <int width>
  LOCKSTEP_INLINE void run(Index token, Index column) const {
    body(token, column);
  }
};

struct TeamScanner {
  template <class Body>
  static void sum(const ExecSpace& space, Index tokens, Index columns, const Body& body) {
    for_each_pack<1>(space, "delta_rule_backward", tokens, columns, SumOfWorker<Body>{body});
  }
  template <class Scan>
  static void run(const ExecSpace& space, const Scan& scan) {
    for_each_team<1>(space, "delta_rule", scan.a.rows.count * scan.a.shape.value_heads,
                     ScanOfTeam<Scan>{scan});
  }
};

}  // namespace

void install_recurrence(Kernels& kernels) {
  kernels.convolve = [](const ExecSpace& space, const Convolution& of, Matrix out) {
    for_each_pack<1>(space, "convolve", ceil_div(out.rows, Convolve::tokens), out.columns,
                     Convolve{of, out});
  };
  kernels.convolve_backward = [](const ExecSpace& space, const Convolution& of,
                                 const ConvolutionGradients& d) {
    for_each_pack<1>(space, "convolve_backward", d.strips.rows, of.input.columns,
                     ConvolveBackward{of, d});
  };
  kernels.delta_rule = [](const ExecSpace& space, const DeltaRule& a) {
    TeamScanner::run(space, portable::OutputScan{{{a}}});
  };
  kernels.delta_rule_backward = portable::scan_backward<TeamScanner>;
}

}  // namespace lockstep::gpu
