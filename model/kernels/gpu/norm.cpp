// Norms, and the sums over all rows that are the gradients of their weights and of biases.
#include "model/kernels/gpu/gpu.hpp"
#include "model/kernels/gpu/norm_rows.hpp"
#include "model/kernels/gpu/workspace.hpp"
#include "model/kernels/portable/portable.hpp"

namespace lockstep::gpu {
namespace {

/// Adds the sum of each column of the strips' sums as one term. A team takes the columns of one
/// 32-byte sector.
struct AddStrips {
  static constexpr int team_columns = 8;
  static constexpr int sharers = workers / team_columns;
  static constexpr int in_flight = 8;
  using Shared = Array<float, workers>;

  Matrix strip_sums;
  Accumulator accumulator;

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    const Index first = team.number() * team_columns;
    team.step([&](int worker) {
      const Index column = first + worker % team_columns;
      if (column >= strip_sums.columns) return;
      float sum = 0;
      for (Index row = worker / team_columns; row < strip_sums.rows;) {
        Array<float, in_flight> values;
        LOCKSTEP_UNROLL
        for (int i = 0; i < in_flight; ++i, row += sharers) {
          values[i] = row < strip_sums.rows ? strip_sums.floats(row)[column] : 0;
        }
        for (int i = 0; i < in_flight; ++i) sum += values[i];
      }
      team.shared[worker] = sum;
    });
    team.step([&](int worker) {
      if (worker >= team_columns || first + worker >= strip_sums.columns) return;
      float sum = 0;
      for (int other = worker; other < workers; other += team_columns) sum += team.shared[other];
      accumulator.sums[first + worker] += portable::checked_term(accumulator, sum);
    });
  }

  void launch(const ExecSpace& space) const {
    for_each_team(space, "add_strips", ceil_div(strip_sums.columns, team_columns), *this);
  }
};

/// A team sums a few neighbouring packs over one strip of rows.
template <int width>
struct SumStrips {
  static constexpr int lanes = 16;
  static constexpr int sharers = workers / lanes;
  static constexpr int team_columns = lanes * width;
  static constexpr int in_flight = 4;
  static_assert(row_sum_strip_rows % (Index{sharers} * in_flight) == 0);
  using Shared = Array<Floats<width>, workers>;

  Matrix values, strip_sums;

  LOCKSTEP_INLINE int tiles() const {
    return static_cast<int>(ceil_div(values.columns, team_columns));
  }

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    const Index strip = static_cast<int>(team.number()) / tiles();
    const Index first = (team.number() - strip * tiles()) * team_columns;
    team.step([&](int worker) {
      const Index column = first + first_column<width>(worker % lanes);
      if (column >= values.columns) return;
      Floats<width> sums{};
      const Index end = (strip + 1) * row_sum_strip_rows;
      for (Index row = strip * row_sum_strip_rows + worker / lanes; row < end;) {
        Array<Fetched<width>, in_flight> packs{};
        LOCKSTEP_UNROLL
        for (int turn = 0; turn < in_flight; ++turn, row += sharers) {
          if (row < values.rows) packs[turn] = fetch<width>(values, row, column);
        }
        LOCKSTEP_UNROLL
        for (int turn = 0; turn < in_flight; ++turn) {
          const Floats<width> x = packs[turn].widened(values.dtype);
          for (int i = 0; i < width; ++i) sums[i] += x[i];
        }
      }
      team.shared[worker] = sums;
    });
    team.step([&](int worker) {
      if (worker >= team_columns || first + worker >= values.columns) return;
      float sum = 0;
      for (int other = worker / width; other < workers; other += lanes) {
        sum += team.shared[other][worker % width];
      }
      strip_sums.floats(strip)[first + worker] = sum;
    });
  }

  void launch(const ExecSpace& space) const {
    for_each_team<3>(space, "sum_strips", strip_sums.rows * tiles(), *this);
  }
};

void add_row_sum(const ExecSpace& space, Matrix rows, float* scratch, Accumulator bias) {
  const Matrix sums =
      Matrix::dense(scratch, DType::fp32, ceil_div(rows.rows, row_sum_strip_rows), rows.columns);
  has_packs(8, {rows}) ? SumStrips<8>{rows, sums}.launch(space)
                       : SumStrips<1>{rows, sums}.launch(space);
  AddStrips{sums, bias}.launch(space);
}

/// Gives matrices a type, and says whether all that are not empty had it.
template <class... Matrices>
LOCKSTEP_INLINE bool assume_type(DType dtype, Matrices&... matrices) {
  const bool had_it = ((matrices.empty() || matrices.dtype == dtype) && ...);
  ((matrices.dtype = dtype), ...);
  return had_it;
}

/// A norm's kernel for types that the compiler knows, which halves its instructions. The `outer`
/// type is that of the input and its gradient, and the `inner` one that of all else.
template <class Kernel, DType outer, DType inner>
struct WithTypes {
  using Shared = typename Kernel::Shared;

  Kernel kernel;

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    Kernel known = kernel;
    known.assume_types(outer, inner);
    known(team);
  }

  /// It says whether the kernel has these types.
  static bool launch(const ExecSpace& space, const Kernel& kernel) {
    const bool fits = Kernel(kernel).assume_types(outer, inner);
    if (fits)
      for_each_team<Kernel::resident>(space, Kernel::label, kernel.teams(), WithTypes{kernel});
    return fits;
  }
};

template <class Kernel>
void launch_with_any_types(const ExecSpace& space, const Kernel& kernel) {
  for_each_team<Kernel::resident>(space, Kernel::label, kernel.teams(), kernel);
}

/// The usual types are those of a norm before a sublayer, and of a norm of heads.
template <class Kernel>
void launch_with_usual_types(const ExecSpace& space, const Kernel& kernel) {
  if (WithTypes<Kernel, DType::fp32, DType::bf16>::launch(space, kernel)) return;
  if (WithTypes<Kernel, DType::fp32, DType::fp16>::launch(space, kernel)) return;
  if (WithTypes<Kernel, DType::bf16, DType::bf16>::launch(space, kernel)) return;
  launch_with_any_types(space, kernel);
}

template <int width>
struct NormForward {
  static constexpr const char* label = "norm";
  static constexpr int resident = 4;
  struct Shared {
    RowTotals of_values, of_squares;
  };

  NormRows<width> rows;
  Matrix out;

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    Shared& shared = team.shared;
    const int own = static_cast<int>(team.number()) % rows.parts;
    const Index first_row = Index{static_cast<int>(team.number()) / rows.parts} * rows.at_once();
    PerWorker<typename NormRows<width>::Held> held;
    rows.find_centres(team, first_row);
    team.step([&](int worker) {
      const auto place = rows.place_of(first_row, worker);
      const float mean = rows.centre(shared.of_values, worker);
      Floats<RowTotals::count> sums{};
      rows.for_each_part(own, [&](int part) {
        held[worker] = rows.hold(rows.input, place, worker, part);
        rows.for_each(place, worker, part, [&](int pack, int /*column*/) {
          const Floats<width> x = rows.centred(held[worker][pack], mean);
          for (int i = 0; i < width; ++i) sums[0] += x[i] * x[i];
        });
      });
      shared.of_squares.give(worker, sums);
    });
    team.step([&](int worker) { shared.of_squares.add_groups(worker); });
    team.step([&](int worker) {
      const auto place = rows.place_of(first_row, worker);
      const float mean = rows.centre(shared.of_values, worker);
      const float scale = rows.scale_for(rows.means(shared.of_squares, worker)[0]);
      rows.for_each(place, worker, own, [&](int pack, int column) {
        const Matrix& bias = rows.norming.bias;
        const Floats<width> w = rows.weights_at(column);
        const Floats<width> b = bias.empty() ? Floats<width>{} : load<width>(bias, 0, column);
        Floats<width> x = rows.centred(held[worker][pack], mean);
        for (int i = 0; i < width; ++i) x[i] = x[i] * scale * w[i] + b[i];
        store(place.in(out), 0, column, x);
      });
    });
  }

  Index teams() const { return ceil_div(rows.rows, rows.at_once()) * rows.parts; }

  LOCKSTEP_INLINE bool assume_types(DType outer, DType inner) {
    const bool had_outer = assume_type(outer, rows.input);
    return assume_type(inner, rows.norming.weight, rows.norming.bias, out) && had_outer;
  }
};

void norm(const ExecSpace& space, Matrix input, const Norming& norming, Matrix out) {
  has_packs(4, {input, norming.row_of(input, 0), norming.weight, norming.bias, out})
      ? launch_with_usual_types(space, NormForward<4>{{input, norming}, out})
      : launch_with_any_types(space, NormForward<1>{{input, norming}, out});
}

/// A team takes a strip of rows in turns, and sums the weight's gradient over it.
template <int width>
struct NormBackward {
  static constexpr const char* label = "norm_backward";
  static constexpr int resident = 2;
  using Rows = NormRows<width>;
  enum Sum { squares, dot, direct };
  struct Shared {
    RowTotals of_values, of_products;
    Array<Array<Floats<width>, workers>, Rows::packs> weight_sums;
  };
  struct Held {
    typename Rows::Held x, dy, addend;
  };

  Rows rows;
  NormGradients gradients;

  LOCKSTEP_INLINE void measure(Shared& shared, Index first_row, int own, int worker,
                               Held& held) const {
    const auto place = rows.place_of(first_row, worker);
    const float mean = rows.centre(shared.of_values, worker);
    const Matrix addend{gradients.addend.data, DType::fp32, 0, 0, gradients.addend.stride};
    Floats<RowTotals::count> sums{};
    rows.for_each_part(own, [&](int part) {
      held.x = rows.hold(rows.input, place, worker, part);
      held.dy = rows.hold(gradients.output, place, worker, part);
      held.addend = addend.empty() || part != own ? typename Rows::Held{}
                                                  : rows.hold(addend, place, worker, part);
      rows.for_each(place, worker, part, [&](int pack, int column) {
        const Floats<width> w = rows.weights_at(column);
        const Floats<width> x = rows.centred(held.x[pack], mean);
        const Floats<width> dy = held.dy[pack].widened(gradients.output.dtype);
        for (int i = 0; i < width; ++i) {
          sums[squares] += x[i] * x[i];
          sums[dot] += dy[i] * w[i] * x[i];
          sums[direct] += dy[i] * w[i];
        }
      });
    });
    shared.of_products.give(worker, sums);
  }

  LOCKSTEP_INLINE void apply(Shared& shared, Index first_row, int own, int worker,
                             const Held& held) const {
    const auto place = rows.place_of(first_row, worker);
    const float mean = rows.centre(shared.of_values, worker);
    const Floats<RowTotals::count> means = rows.means(shared.of_products, worker);
    const float scale = rows.scale_for(means[squares]);
    const float along_input = means[dot] * scale * scale;
    const float shift = rows.norming.centres ? means[direct] : 0;
    rows.for_each(place, worker, own, [&](int pack, int column) {
      const Floats<width> w = rows.weights_at(column);
      const Floats<width> x = rows.centred(held.x[pack], mean);
      const Floats<width> dy = held.dy[pack].widened(gradients.output.dtype);
      Floats<width> dx = held.addend[pack].widened(DType::fp32);
      Floats<width> sums = shared.weight_sums[pack][worker];
      for (int i = 0; i < width; ++i) {
        dx[i] += scale * (dy[i] * w[i] - shift - along_input * x[i]);
        sums[i] += dy[i] * x[i] * scale;
      }
      shared.weight_sums[pack][worker] = sums;
      store(place.in(gradients.input), 0, column, dx);
      if (!gradients.rounded.empty()) store(place.in(gradients.rounded), 0, column, dx);
    });
  }

  /// Adds up the rows that were taken at once.
  LOCKSTEP_INLINE void write_sums(const Shared& shared, Index strip, int own, int worker) const {
    if (worker >= rows.sharers()) return;
    rows.for_each({0, 0, rows.columns}, worker, own, [&](int pack, int column) {
      Floats<width> sums{};
      LOCKSTEP_KEEP_LOOP
      for (int other = worker; other < workers; other += rows.sharers()) {
        const Floats<width> part = shared.weight_sums[pack][other];
        for (int i = 0; i < width; ++i) sums[i] += part[i];
      }
      pack_at<width>(gradients.scratch + strip * rows.columns + column) = sums;
    });
  }

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    Shared& shared = team.shared;
    const int own = static_cast<int>(team.number()) % rows.parts;
    const Index strip = static_cast<int>(team.number()) / rows.parts;
    const Index end = (strip + 1) * rows.strip_rows();
    PerWorker<Held> held;
    team.step([&](int worker) {
      for (int pack = 0; pack < Rows::packs; ++pack) shared.weight_sums[pack][worker] = {};
    });
    for (Index row = strip * rows.strip_rows(); row < end && row < rows.rows;
         row += rows.at_once()) {
      rows.find_centres(team, row);
      team.step([&](int worker) { measure(shared, row, own, worker, held[worker]); });
      team.step([&](int worker) { shared.of_products.add_groups(worker); });
      team.step([&](int worker) { apply(shared, row, own, worker, held[worker]); });
    }
    if (gradients.weight.sums == nullptr) return;
    team.step([&](int worker) { write_sums(shared, strip, own, worker); });
  }

  Index teams() const { return rows.strips() * rows.parts; }

  LOCKSTEP_INLINE bool assume_types(DType outer, DType inner) {
    const bool had_outer = assume_type(outer, rows.input, gradients.input);
    return assume_type(inner, rows.norming.weight, gradients.output, gradients.rounded) &&
           had_outer;
  }
};

template <int width>
void add_norm_strips(const ExecSpace& space, const NormBackward<width>& done) {
  const NormGradients& gradients = done.gradients;
  if (gradients.weight.sums == nullptr) return;
  AddStrips{Matrix::dense(gradients.scratch, DType::fp32, done.rows.strips(), done.rows.columns),
            gradients.weight}
      .launch(space);
}

void norm_backward(const ExecSpace& space, Matrix input, const Norming& norming,
                   const NormGradients& gradients) {
  if (has_packs(4, {input, norming.row_of(input, 0), norming.weight, gradients.output,
                    gradients.input, gradients.addend, gradients.rounded}) &&
      is_aligned(gradients.scratch, 16)) {
    const NormBackward<4> kernel{{input, norming}, gradients};
    launch_with_usual_types(space, kernel);
    add_norm_strips(space, kernel);
  } else {
    const NormBackward<1> kernel{{input, norming}, gradients};
    launch_with_any_types(space, kernel);
    add_norm_strips(space, kernel);
  }
}

}  // namespace

void install_norm(Kernels& kernels) {
  kernels.norm = norm;
  kernels.norm_backward = norm_backward;
  kernels.add_row_sum = add_row_sum;
}

}  // namespace lockstep::gpu
