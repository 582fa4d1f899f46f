// Cross-entropy, with a team to a row.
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

void install_loss(Kernels& kernels) { kernels.cross_entropy = cross_entropy; }

}  // namespace lockstep::gpu
