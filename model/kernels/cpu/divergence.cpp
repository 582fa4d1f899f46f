// The divergence between a student's logits and a teacher's.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/cpu/divergence.cpp"
#include <hwy/foreach_target.h>

#include "model/kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

/// One running fp32 sum over a whole vocabulary would drop its many small terms.
constexpr Index summed_logits = 1024;

/// Turns a row of logits into log-probabilities.
struct LogSoftmax {
  float highest;
  float log_sum;

  HWY_INLINE LogSoftmax(const float* logits, Index count) : highest(highest_of(logits, count)) {
    double sum = 0;
    for (Index first = 0; first < count; first += summed_logits) {
      Vector part = splat(0);
      for_each_vector(std::min(summed_logits, count - first), [&](auto at) HWY_ATTR {
        const Vector logit = at.load(logits + first, -INFINITY);
        part = hn::Add(part, exp_of_negative(hn::Sub(logit, splat(highest))));
      });
      sum += sum_of(part);
    }
    log_sum = static_cast<float>(std::log(sum));
  }

  HWY_INLINE Vector of(Vector logits) const {
    const Vector exact = hn::Sub(hn::Sub(logits, splat(highest)), splat(log_sum));
    const Vector lowest = splat(LogitDivergence::lowest_logarithm);
    return hn::IfThenElse(hn::Lt(exact, lowest), lowest, exact);
  }
};

/// ln(1 + x) for x from 0 to 1, as 2 atanh(x / (2 + x)).
HWY_INLINE Vector log_of_one_plus(Vector x) {
  const Vector z = hn::Div(x, hn::Add(x, splat(2)));
  const Vector square = hn::Mul(z, z);
  Vector series = splat(2.0F / 15);
  for (const float odd : {13.0F, 11.0F, 9.0F, 7.0F, 5.0F, 3.0F, 1.0F})
    series = hn::MulAdd(series, square, splat(2 / odd));
  return hn::Mul(series, z);
}

/// `LogitDivergence::term` for vectors.
struct DivergenceTerms {
  float mix;
  float log_mix = std::log(mix);
  float log_rest = std::log(1 - mix);

  /// Returns the divergence.
  HWY_INLINE Vector of(Vector of_student, Vector of_teacher, Vector& p, Vector& pull) const {
    p = exp_of_negative(of_student);
    const Vector lead = hn::Sub(of_student, of_teacher);
    if (mix == 1) return pull = hn::Mul(p, lead);
    const Vector q = exp_of_negative(of_teacher);
    if (mix == 0) return hn::Mul(pull = hn::Neg(q), lead);
    const Vector from_student = hn::Add(lead, splat(log_rest));
    const Vector gap = hn::Abs(hn::Sub(from_student, splat(log_mix)));
    const Vector mixture_lead = hn::Add(hn::Max(from_student, splat(log_mix)),
                                        log_of_one_plus(exp_of_negative(hn::Neg(gap))));
    pull = hn::Mul(hn::Mul(p, splat(1 - mix)), hn::Sub(lead, mixture_lead));
    return hn::NegMulAdd(hn::Mul(q, splat(mix)), mixture_lead, pull);
  }
};

void divergence_of_row(const LogitDivergence& of, Index row) {
  const Index count = of.student.columns;
  // They come to hold the student's probabilities and the pulls.
  float* student = of.student.floats(row);
  float* teacher = of.teacher.floats(row);
  const LogSoftmax of_student(student, count);
  const LogSoftmax of_teacher(teacher, count);
  const Token target = of.targets[row];
  of.losses[row] = of_student.log_sum - (student[target] - of_student.highest);

  const DivergenceTerms terms{of.mix};
  double divergence = 0;
  double pulls = 0;
  for (Index first = 0; first < count; first += summed_logits) {
    Vector part = splat(0);
    Vector part_of_pulls = splat(0);
    for_each_vector(std::min(summed_logits, count - first), [&](auto at) HWY_ATTR {
      Vector p;
      Vector pull;
      part = hn::Add(part, terms.of(of_student.of(at.load(student + first, -INFINITY)),
                                    of_teacher.of(at.load(teacher + first, -INFINITY)), p, pull));
      part_of_pulls = hn::Add(part_of_pulls, pull);
      at.store(p, student + first);
      at.store(pull, teacher + first);
    });
    divergence += sum_of(part);
    pulls += sum_of(part_of_pulls);
  }
  of.divergences[row] = static_cast<float>(divergence);
  if (of.gradient.empty()) return;

  const float total = of.total_pull(static_cast<float>(pulls));
  const float weight = of.loss_weight(row);
  const float of_target = of.slope({student[target], 0, teacher[target]}, total, weight, true);
  for_each_vector(count, [&](auto at) HWY_ATTR {
    const Vector p = at.load(student);
    const Vector slope = hn::NegMulAdd(p, splat(total), at.load(teacher));
    at.store(hn::MulAdd(slope, splat(of.scale), hn::Mul(p, splat(weight))), student);
  });
  student[target] = of_target;
  write_row(student, of.gradient, row);
}

void divergence(const ExecSpace& space, const LogitDivergence& of) {
  // Only a GPU's heads round their logits.
  if (of.student.dtype != DType::fp32) return portable_kernels().divergence(space, of);
  run_tasks(space, "divergence", of.student.rows,
            [&](Index row) HWY_ATTR { divergence_of_row(of, row); });
}

void install(Kernels& kernels) { kernels.divergence = divergence; }

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {
HWY_EXPORT(install);
void install_divergence(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lockstep::cpu
#endif
