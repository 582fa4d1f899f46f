// Kernels that go along a row. This file has the gated delta rule token by token, for the calls
// that do not go to tensor cores.
#include "model/kernels/gpu/delta_chunks.hpp"
#include "model/kernels/gpu/gpu.hpp"
#include "model/kernels/gpu/team.hpp"
#include "model/kernels/portable/delta_scans.hpp"

namespace lockstep::gpu {
namespace {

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

bool goes_by_chunks(const DeltaRule& a) {
  return delta::suits_tensor_cores(a) && attends_on_tensor_cores(a.keys.dtype);
}

}  // namespace

void install_recurrence(Kernels& kernels) {
  kernels.convolve = convolve;
  kernels.convolve_backward = convolve_backward;
  kernels.delta_rule = [](const ExecSpace& space, const DeltaRule& a) {
    if (!goes_by_chunks(a)) return TeamScanner::run(space, portable::OutputScan{{{a}}});
    const delta::ChunkedRule rule(a);
    delta::link_tokens(space, rule);
    delta::scan_states(space, rule);
  };
  kernels.delta_rule_backward = [](const ExecSpace& space, const DeltaRule& a,
                                   const DeltaGradients& d) {
    if (!goes_by_chunks(a)) return portable::scan_backward<TeamScanner>(space, a, d);
    const delta::ChunkedRule rule(a, d);
    delta::link_tokens(space, rule);
    delta::scan_state_gradients(space, rule);
    delta::finish_gradients(space, rule);
  };
}

}  // namespace lockstep::gpu
