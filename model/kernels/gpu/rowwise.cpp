// Kernels that sum along a row: the norm, a warp to a row, and the loss, a team to a row.
#include <cfloat>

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

/// The first column of a worker's share of a row; the next is as many packs on as there are
/// sharers.
template <int width>
LOCKSTEP_INLINE Index first_column(int sharer) {
  return Index{sharer} * width;
}

template <int width>
struct RmsNorm {
  using Shared = WarpValues;
  static constexpr Index warp_columns = Index{warp} * width;

  Matrix input, weight, out;
  float epsilon;

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    const Index first_row = team.number() * norm_strip_rows;
    team.step([&](int worker) {
      const Index row = first_row + worker / warp;
      if (row >= input.rows) return;
      float squares = 0;
      for (Index c = first_column<width>(worker % warp); c < input.columns; c += warp_columns) {
        const Floats<width> x = pack_at<width>(input.floats(row) + c);
        for (int i = 0; i < width; ++i) squares += x[i] * x[i];
      }
      team.shared[worker] = squares;
    });
    team.step([&](int worker) {
      const Index row = first_row + worker / warp;
      if (row >= input.rows) return;
      const float scale = inverse_rms(team.shared.sum(worker), input.columns, epsilon);
      for (Index c = first_column<width>(worker % warp); c < input.columns; c += warp_columns) {
        Floats<width> x = pack_at<width>(input.floats(row) + c);
        const Floats<width> w = load<width>(weight, 0, c);
        for (int i = 0; i < width; ++i) x[i] = x[i] * scale * w[i];
        store(out, row, c, x);
      }
    });
  }
};

void rms_norm(const ExecSpace& space, Matrix input, Matrix weight, float epsilon, Matrix out) {
  const Index strips = ceil_div(input.rows, norm_strip_rows);
  has_packs(4, {input, weight, out})
      ? for_each_team(space, "rms_norm", strips, RmsNorm<4>{input, weight, out, epsilon})
      : for_each_team(space, "rms_norm", strips, RmsNorm<1>{input, weight, out, epsilon});
}

struct NormGradients {
  Matrix input, weight, given, residual;
  Matrix strip_sums;  ///< A row for each strip: its part of the weight's gradient.
  float epsilon;
};

/// Adds the norm's input gradient to the residual stream's, and sums the weight's gradient over a
/// strip of rows while they are in cache.
template <int width>
struct RmsNormBackward : NormGradients {
  struct Shared {
    WarpValues squares, dots;
    Array<float, norm_strip_rows> scale, along_input;
  };
  static constexpr Index warp_columns = Index{warp} * width;
  static constexpr Index team_columns = Index{workers} * width;

  LOCKSTEP_INLINE void measure(Shared& shared, Index row, int worker) const {
    float squares = 0;
    float dot = 0;
    for (Index c = first_column<width>(worker % warp); c < input.columns; c += warp_columns) {
      const Floats<width> x = pack_at<width>(input.floats(row) + c);
      const Floats<width> dy = pack_at<width>(given.floats(row) + c);
      const Floats<width> w = load<width>(weight, 0, c);
      for (int i = 0; i < width; ++i) {
        squares += x[i] * x[i];
        dot += dy[i] * w[i] * x[i];
      }
    }
    shared.squares[worker] = squares;
    shared.dots[worker] = dot;
  }

  LOCKSTEP_INLINE void apply(const Shared& shared, Index strip, Index c) const {
    const Floats<width> w = load<width>(weight, 0, c);
    Floats<width> sum{};
    for (int r = 0; r < norm_strip_rows && strip * norm_strip_rows + r < input.rows; ++r) {
      const Index row = strip * norm_strip_rows + r;
      const Floats<width> x = pack_at<width>(input.floats(row) + c);
      const Floats<width> dy = pack_at<width>(given.floats(row) + c);
      Floats<width> dx = pack_at<width>(residual.floats(row) + c);
      for (int i = 0; i < width; ++i) {
        dx[i] += shared.scale[r] * (dy[i] * w[i] - shared.along_input[r] * x[i]);
        sum[i] += dy[i] * x[i] * shared.scale[r];
      }
      pack_at<width>(residual.floats(row) + c) = dx;
    }
    pack_at<width>(strip_sums.floats(strip) + c) = sum;
  }

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    Shared& shared = team.shared;
    const Index first_row = team.number() * norm_strip_rows;
    team.step([&](int worker) {
      if (first_row + worker / warp < input.rows)
        measure(shared, first_row + worker / warp, worker);
    });
    team.step([&](int worker) {
      if (worker % warp != 0 || first_row + worker / warp >= input.rows) return;
      const float scale = inverse_rms(shared.squares.sum(worker), input.columns, epsilon);
      shared.scale[worker / warp] = scale;
      shared.along_input[worker / warp] =
          shared.dots.sum(worker) * scale * scale / static_cast<float>(input.columns);
    });
    team.step([&](int worker) {
      for (Index c = first_column<width>(worker); c < input.columns; c += team_columns) {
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
        sum += values.floats(row)[column];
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

void rms_norm_backward(const ExecSpace& space, Matrix input, Matrix weight, float epsilon,
                       Matrix output_gradient, float* scratch, Matrix input_gradient,
                       Accumulator weight_gradient) {
  const Index strips = ceil_div(input.rows, norm_strip_rows);
  const Matrix sums = Matrix::dense(scratch, DType::fp32, strips, input.columns);
  const NormGradients all{input, weight, output_gradient, input_gradient, sums, epsilon};
  has_packs(4, {input, weight, output_gradient, input_gradient, sums})
      ? for_each_team(space, "rms_norm_backward", strips, RmsNormBackward<4>{all})
      : for_each_team(space, "rms_norm_backward", strips, RmsNormBackward<1>{all});
  for_each_team(space, "rms_norm_backward.weight",
                ceil_div(input.columns, AddColumnSums::team_columns),
                AddColumnSums{sums, weight_gradient});
}

/// A sum of exponentials, kept relative to the highest exponent so far.
struct Exponentials {
  float highest;
  float sum;

  template <int width>
  LOCKSTEP_INLINE void add(const Floats<width>& exponents) {
    const float before = highest;
    for (int i = 0; i < width; ++i) highest = fmaxf(highest, exponents[i]);
    float added = 0;
    for (int i = 0; i < width; ++i) added += quick_exp(exponents[i] - highest);
    sum = sum * quick_exp(before - highest) + added;
  }

  template <int count>
  LOCKSTEP_INLINE static Exponentials of(const Exponentials* parts) {
    Exponentials all{-FLT_MAX, 0};
    for (int i = 0; i < count; ++i) all.highest = fmaxf(all.highest, parts[i].highest);
    for (int i = 0; i < count; ++i) {
      all.sum += parts[i].sum * quick_exp(parts[i].highest - all.highest);
    }
    return all;
  }
};

struct Logits {
  Matrix logits, gradient;
  const Token* targets;
  float* losses;
  float scale;
};

/// Reads the logits twice: for the softmax's denominator, and for the gradient.
template <int width>
struct CrossEntropy : Logits {
  static constexpr int groups = 16;
  static constexpr Index team_columns = Index{workers} * width;
  struct Shared {
    Array<Exponentials, workers> of_worker;
    Array<Exponentials, groups> of_group;
    float target_logit;
  };

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    Shared& shared = team.shared;
    const Index row = team.number();
    const Index target = targets[row];
    team.step([&](int worker) {
      Exponentials own{-FLT_MAX, 0};
      for (Index c = first_column<width>(worker); c < logits.columns; c += team_columns) {
        own.add(Floats<width>(pack_at<width>(logits.floats(row) + c)));
      }
      shared.of_worker[worker] = own;
      // The gradient may overwrite it.
      if (worker == 0) shared.target_logit = logits.floats(row)[target];
    });
    team.step([&](int worker) {
      if (worker >= groups) return;
      constexpr int members = workers / groups;
      shared.of_group[worker] = Exponentials::of<members>(&shared.of_worker[worker * members]);
    });
    team.step([&](int worker) {
      const Exponentials all = Exponentials::of<groups>(&shared.of_group[0]);
      if (worker == 0) losses[row] = logf(all.sum) - (shared.target_logit - all.highest);
      if (gradient.empty()) return;
      const float reciprocal = 1.0F / all.sum;
      for (Index c = first_column<width>(worker); c < logits.columns; c += team_columns) {
        Floats<width> x = pack_at<width>(logits.floats(row) + c);
        for (int i = 0; i < width; ++i) {
          const float wanted = c + i == target ? 1 : 0;
          x[i] = (quick_exp(x[i] - all.highest) * reciprocal - wanted) * scale;
        }
        store(gradient, row, c, x);
      }
    });
  }
};

void cross_entropy(const ExecSpace& space, Matrix logits, const Token* targets, float scale,
                   float* losses, Matrix gradient) {
  const Logits all{logits, gradient, targets, losses, scale};
  has_packs(4, {logits, gradient})
      ? for_each_team(space, "cross_entropy", logits.rows, CrossEntropy<4>{all})
      : for_each_team(space, "cross_entropy", logits.rows, CrossEntropy<1>{all});
}

}  // namespace

void install_rowwise(Kernels& kernels) {
  kernels.rms_norm = rms_norm;
  kernels.rms_norm_backward = rms_norm_backward;
  kernels.cross_entropy = cross_entropy;
}

}  // namespace lockstep::gpu
