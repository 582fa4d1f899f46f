// Cross-entropy and divergences, with a team to a row.
#include <cfloat>

#include "model/kernels/gpu/gpu.hpp"
#include "model/kernels/gpu/team.hpp"

namespace lockstep::gpu {
namespace {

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

/// Reads the logits twice: for the softmax's denominator, and for the gradient. The second reading
/// starts at the row's end, which the cache is likeliest to hold still.
template <int width>
struct CrossEntropy : Logits {
  static constexpr int groups = 16;
  static constexpr int in_flight = 4;
  static constexpr int team_columns = workers * width;
  static constexpr int round_columns = in_flight * team_columns;
  struct Shared {
    Array<Exponentials, workers> of_worker;
    Array<Exponentials, groups> of_group;
    float target_logit;
  };

  /// The few columns after these are taken one to a worker.
  LOCKSTEP_INLINE int packed_columns() const {
    return static_cast<int>(logits.columns) / width * width;
  }

  /// Calls `body(column, logits)` for a worker's packs in one round.
  template <class Body>
  LOCKSTEP_INLINE void read(Index row, int round, int worker, const Body& body) const {
    const int first = round * round_columns + worker * width;
    Array<Fetched<width>, in_flight> packs{};
    LOCKSTEP_UNROLL
    for (int i = 0; i < in_flight; ++i) {
      const int column = first + i * team_columns;
      if (column < packed_columns()) packs[i] = fetch<width>(logits, row, column);
    }
    LOCKSTEP_UNROLL
    for (int i = 0; i < in_flight; ++i) {
      const int column = first + i * team_columns;
      if (column < packed_columns()) body(column, packs[i].widened(logits.dtype));
    }
  }

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    Shared& shared = team.shared;
    const Index row = team.number();
    const Token target = targets[row];
    const int rounds = (packed_columns() + round_columns - 1) / round_columns;
    team.step([&](int worker) {
      Exponentials own{-FLT_MAX, 0};
      for (int round = 0; round < rounds; ++round) {
        read(row, round, worker, [&](int /*column*/, const Floats<width>& x) { own.add(x); });
      }
      const int last = packed_columns() + worker;
      if (last < logits.columns) own.add(load<1>(logits, row, last));
      shared.of_worker[worker] = own;
      // The gradient may overwrite it.
      if (worker == 0) shared.target_logit = load<1>(logits, row, target)[0];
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
      const auto slope = [&](int column, float logit) {
        const float wanted = column == target ? 1 : 0;
        return (quick_exp(logit - all.highest) * reciprocal - wanted) * scale;
      };
      for (int round = rounds - 1; round >= 0; --round) {
        read(row, round, worker, [&](int column, Floats<width> x) {
          for (int i = 0; i < width; ++i) x[i] = slope(column + i, x[i]);
          store(gradient, row, column, x);
        });
      }
      const int last = packed_columns() + worker;
      if (last >= logits.columns) return;
      Floats<1> x = load<1>(logits, row, last);
      x[0] = slope(last, x[0]);
      store(gradient, row, last, x);
    });
  }
};

void cross_entropy(const ExecSpace& space, Matrix logits, const Token* targets, float scale,
                   float* losses, Matrix gradient) {
  const Logits all{logits, gradient, targets, losses, scale};
  // Rows must start on a pack, but may end within one, as GPT-2's 50,257 logits do.
  has_packs(8, {logits.column_range(0, 0), gradient.column_range(0, 0)})
      ? for_each_team<3>(space, "cross_entropy", logits.rows, CrossEntropy<8>{all})
      : for_each_team<3>(space, "cross_entropy", logits.rows, CrossEntropy<1>{all});
}

/// Reads both rows three times: for their denominators, for their sums and for the gradient.
struct RowDivergence {
  static constexpr int groups = 16;
  static constexpr int members = workers / groups;
  struct Sums {
    float divergence;
    float pull;

    template <int count>
    LOCKSTEP_INLINE static Sums of(const Sums* parts) {
      Sums all{0, 0};
      for (int i = 0; i < count; ++i)
        all = {all.divergence + parts[i].divergence, all.pull + parts[i].pull};
      return all;
    }
  };
  template <class Value>
  struct Parts {
    Array<Value, workers> of_worker;
    Array<Value, groups> of_group;

    LOCKSTEP_INLINE void join(int group) {
      of_group[group] = Value::template of<members>(&of_worker[group * members]);
    }
    LOCKSTEP_INLINE Value whole() { return Value::template of<groups>(&of_group[0]); }
  };
  struct Shared {
    Parts<Exponentials> student, teacher;
    Parts<Sums> sums;
  };

  LogitDivergence of;

  /// Calls `body(column, term, student's log-probability)` for a worker's columns.
  template <class Body>
  LOCKSTEP_INLINE void for_each_term(Shared& shared, Index row, int worker,
                                     const Body& body) const {
    const Exponentials student = shared.student.whole();
    const Exponentials teacher = shared.teacher.whole();
    const float student_shift = logf(student.sum);
    const float teacher_shift = logf(teacher.sum);
    for (int column = worker; column < of.student.columns; column += workers) {
      const float own = of.student.load(row, column) - student.highest - student_shift;
      const float other = of.teacher.load(row, column) - teacher.highest - teacher_shift;
      body(column, of.term(own, other), own);
    }
  }

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    Shared& shared = team.shared;
    const Index row = team.number();
    const Token target = of.targets[row];
    team.step([&](int worker) {
      Exponentials student{-FLT_MAX, 0};
      Exponentials teacher{-FLT_MAX, 0};
      for (int column = worker; column < of.student.columns; column += workers) {
        student.add(load<1>(of.student, row, column));
        teacher.add(load<1>(of.teacher, row, column));
      }
      shared.student.of_worker[worker] = student;
      shared.teacher.of_worker[worker] = teacher;
    });
    team.step([&](int worker) {
      if (worker >= groups) return;
      shared.student.join(worker);
      shared.teacher.join(worker);
    });
    team.step([&](int worker) {
      Sums own{0, 0};
      for_each_term(shared, row, worker,
                    [&](int column, const LogitDivergence::Term& term, float log_probability) {
                      own = {own.divergence + term.divergence, own.pull + term.pull};
                      if (column == target) of.losses[row] = -log_probability;
                    });
      shared.sums.of_worker[worker] = own;
    });
    team.step([&](int worker) {
      if (worker < groups) shared.sums.join(worker);
    });
    team.step([&](int worker) {
      const Sums all = shared.sums.whole();
      if (worker == 0) of.divergences[row] = all.divergence;
      if (of.gradient.empty()) return;
      const float weight = of.loss_weight(row);
      for_each_term(shared, row, worker,
                    [&](int column, const LogitDivergence::Term& term, float /*log_probability*/) {
                      of.gradient.store(
                          row, column,
                          of.slope(term, of.total_pull(all.pull), weight, column == target));
                    });
    });
  }
};

void divergence(const ExecSpace& space, const LogitDivergence& of) {
  for_each_team<3>(space, "divergence", of.student.rows, RowDivergence{of});
}

}  // namespace

void install_loss(Kernels& kernels) {
  kernels.cross_entropy = cross_entropy;
  kernels.divergence = divergence;
}

}  // namespace lockstep::gpu
