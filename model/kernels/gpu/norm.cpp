// Norms, with a warp to a row, and sums over all rows.
#include "model/kernels/gpu/gpu.hpp"
#include "model/kernels/gpu/team.hpp"
#include "model/kernels/gpu/workspace.hpp"
#include "model/kernels/portable/portable.hpp"

namespace lockstep::gpu {
namespace {

static_assert(norm_strip_rows == workers / warp);

LOCKSTEP_INLINE float inverse_rms(float squares, Index columns, float epsilon) {
  return 1.0F / sqrtf(squares / static_cast<float>(columns) + epsilon);
}

/// The rows of one team, a warp to each.
template <int width>
struct Strip {
  static constexpr Index warp_columns = Index{warp} * width;

  Matrix input;
  Norming norming;

  LOCKSTEP_INLINE Floats<width> weights_at(Index column) const {
    if (!norming.weight.empty()) return load<width>(norming.weight, 0, column);
    Floats<width> ones;
    for (int i = 0; i < width; ++i) ones[i] = 1;
    return ones;
  }

  /// Runs `body(worker, row)` as a step, for the workers that have a row.
  template <class Shared, class Body>
  LOCKSTEP_INLINE void step(const Team<Shared>& team, const Body& body) const {
    team.step([&](int worker) {
      const Index row = team.number() * norm_strip_rows + worker / warp;
      if (row < input.rows) body(worker, row);
    });
  }

  template <class Shared>
  LOCKSTEP_INLINE void sum_rows(const Team<Shared>& team) const {
    if (!norming.centres) return;
    step(team, [&](int worker, Index row) {
      float sum = 0;
      for (Index c = first_column<width>(worker % warp); c < input.columns; c += warp_columns) {
        const Floats<width> x = pack_at<width>(input.floats(row) + c);
        for (int i = 0; i < width; ++i) sum += x[i];
      }
      team.shared.sums[worker] = sum;
    });
  }

  LOCKSTEP_INLINE float mean_of(const WarpValues& sums, int worker) const {
    return norming.centres ? sums.sum(worker) / static_cast<float>(input.columns) : 0.0F;
  }
};

template <int width>
struct NormForward {
  struct Shared {
    WarpValues sums, squares;
  };
  static constexpr Index warp_columns = Strip<width>::warp_columns;

  Strip<width> strip;
  Matrix out;

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    const Matrix& input = strip.input;
    const Norming& norming = strip.norming;
    strip.sum_rows(team);
    strip.step(team, [&](int worker, Index row) {
      const float mean = strip.mean_of(team.shared.sums, worker);
      float squares = 0;
      for (Index c = first_column<width>(worker % warp); c < input.columns; c += warp_columns) {
        const Floats<width> x = pack_at<width>(input.floats(row) + c);
        for (int i = 0; i < width; ++i) squares += (x[i] - mean) * (x[i] - mean);
      }
      team.shared.squares[worker] = squares;
    });
    strip.step(team, [&](int worker, Index row) {
      const float mean = strip.mean_of(team.shared.sums, worker);
      const float scale =
          inverse_rms(team.shared.squares.sum(worker), input.columns, norming.epsilon);
      for (Index c = first_column<width>(worker % warp); c < input.columns; c += warp_columns) {
        Floats<width> x = pack_at<width>(input.floats(row) + c);
        const Floats<width> w = strip.weights_at(c);
        const Floats<width> b =
            norming.bias.empty() ? Floats<width>{} : load<width>(norming.bias, 0, c);
        for (int i = 0; i < width; ++i) x[i] = (x[i] - mean) * scale * w[i] + b[i];
        store(out, row, c, x);
      }
    });
  }
};

void norm(const ExecSpace& space, Matrix input, const Norming& norming, Matrix out) {
  const Index strips = ceil_div(input.rows, norm_strip_rows);
  has_packs(4, {input, norming.weight, norming.bias, out})
      ? for_each_team(space, "norm", strips, NormForward<4>{{input, norming}, out})
      : for_each_team(space, "norm", strips, NormForward<1>{{input, norming}, out});
}

struct NormGradients {
  Matrix given, residual;
  Matrix strip_sums;  ///< A row for each strip: its part of the weight's gradient.
};

/// Adds the norm's input gradient to the residual stream's, and sums the weight's gradient over a
/// strip of rows while they are in cache.
template <int width>
struct NormBackward : NormGradients {
  struct RowFactors {
    float mean, scale, along_input, shift;
  };
  struct Shared {
    WarpValues sums, squares, dots, directs;
    Array<RowFactors, norm_strip_rows> of_row;
  };
  static constexpr Index warp_columns = Strip<width>::warp_columns;
  static constexpr Index team_columns = Index{workers} * width;

  Strip<width> strip;

  LOCKSTEP_INLINE void measure(Shared& shared, Index row, int worker) const {
    const float mean = strip.mean_of(shared.sums, worker);
    float squares = 0;
    float dot = 0;
    float direct = 0;
    for (Index c = first_column<width>(worker % warp); c < given.columns; c += warp_columns) {
      const Floats<width> x = pack_at<width>(strip.input.floats(row) + c);
      const Floats<width> dy = pack_at<width>(given.floats(row) + c);
      const Floats<width> w = strip.weights_at(c);
      for (int i = 0; i < width; ++i) {
        squares += (x[i] - mean) * (x[i] - mean);
        dot += dy[i] * w[i] * (x[i] - mean);
        direct += dy[i] * w[i];
      }
    }
    shared.squares[worker] = squares;
    shared.dots[worker] = dot;
    shared.directs[worker] = direct;
  }

  LOCKSTEP_INLINE void apply(const Shared& shared, Index number, Index c) const {
    const Floats<width> w = strip.weights_at(c);
    Floats<width> sum{};
    for (int r = 0; r < norm_strip_rows && number * norm_strip_rows + r < given.rows; ++r) {
      const Index row = number * norm_strip_rows + r;
      const RowFactors factors = shared.of_row[r];
      const Floats<width> x = pack_at<width>(strip.input.floats(row) + c);
      const Floats<width> dy = pack_at<width>(given.floats(row) + c);
      Floats<width> dx = pack_at<width>(residual.floats(row) + c);
      for (int i = 0; i < width; ++i) {
        const float centred = x[i] - factors.mean;
        dx[i] += factors.scale * (dy[i] * w[i] - factors.shift - factors.along_input * centred);
        sum[i] += dy[i] * centred * factors.scale;
      }
      pack_at<width>(residual.floats(row) + c) = dx;
    }
    pack_at<width>(strip_sums.floats(number) + c) = sum;
  }

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    Shared& shared = team.shared;
    strip.sum_rows(team);
    strip.step(team, [&](int worker, Index row) { measure(shared, row, worker); });
    strip.step(team, [&](int worker, Index /*row*/) {
      if (worker % warp != 0) return;
      const float scale =
          inverse_rms(shared.squares.sum(worker), given.columns, strip.norming.epsilon);
      shared.of_row[worker / warp] = {
          strip.mean_of(shared.sums, worker), scale,
          shared.dots.sum(worker) * scale * scale / static_cast<float>(given.columns),
          strip.mean_of(shared.directs, worker)};
    });
    team.step([&](int worker) {
      for (Index c = first_column<width>(worker); c < given.columns; c += team_columns) {
        apply(shared, team.number(), c);
      }
    });
  }
};

/// Adds the sum of each column as one term. A team takes the columns of one 32-byte sector.
struct AddColumnSums {
  static constexpr int team_columns = 8;
  static constexpr int sharers = workers / team_columns;
  using Shared = Array<float, workers>;

  Matrix values;
  Accumulator accumulator;

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    const Index first = team.number() * team_columns;
    team.step([&](int worker) {
      const Index column = first + worker % team_columns;
      if (column >= values.columns) return;
      float sum = 0;
      for (Index row = worker / team_columns; row < values.rows; row += sharers) {
        sum += values.load(row, column);
      }
      team.shared[worker] = sum;
    });
    team.step([&](int worker) {
      if (worker >= team_columns || first + worker >= values.columns) return;
      float sum = 0;
      for (int other = worker; other < workers; other += team_columns) sum += team.shared[other];
      accumulator.sums[first + worker] += portable::checked_term(accumulator, sum);
    });
  }
};

void add_row_sum(const ExecSpace& space, Matrix rows, Accumulator bias) {
  for_each_team(space, "add_row_sum", ceil_div(rows.columns, AddColumnSums::team_columns),
                AddColumnSums{rows, bias});
}

void norm_backward(const ExecSpace& space, Matrix input, const Norming& norming,
                   Matrix output_gradient, float* scratch, Matrix input_gradient,
                   Accumulator weight_gradient) {
  const Index strips = ceil_div(input.rows, norm_strip_rows);
  const Matrix sums = Matrix::dense(scratch, DType::fp32, strips, input.columns);
  const NormGradients all{output_gradient, input_gradient, sums};
  has_packs(4, {input, norming.weight, output_gradient, input_gradient, sums})
      ? for_each_team(space, "norm_backward", strips, NormBackward<4>{all, {input, norming}})
      : for_each_team(space, "norm_backward", strips, NormBackward<1>{all, {input, norming}});
  if (weight_gradient.sums != nullptr) add_row_sum(space, sums, weight_gradient);
}

}  // namespace

void install_norm(Kernels& kernels) {
  kernels.norm = norm;
  kernels.norm_backward = norm_backward;
  kernels.add_row_sum = add_row_sum;
}

}  // namespace lockstep::gpu
