#pragma once

#include <cmath>

#include "model/core/batch.hpp"
#include "model/core/matrix.hpp"

namespace lockstep {

/// How far each row's distribution under a student is from that under a teacher. Both matrices of
/// logits are overwritten. A logit of minus infinity must be so in both.
struct LogitDivergence {
  Matrix student, teacher;
  /// 0 is KL(teacher, student) and 1 is KL(student, teacher). Between them it is GKD's
  /// mix KL(teacher, m) + (1 - mix) KL(student, m), where m = mix teacher + (1 - mix) student.
  float mix = 0;
  const Token* targets = nullptr;
  float* divergences = nullptr;  ///< Written.
  float* losses = nullptr;       ///< Written: the student's cross-entropy with each target.

  /// Unless it is empty, it gets the gradient of `scale` times the divergence, plus each row's
  /// weight times its cross-entropy. It may be `student` itself.
  Matrix gradient = {};
  float scale = 0;
  Matrix loss_weights = {};  ///< One fp32 column. Empty is zeros.

  /// Masked logits are raised to this, so that their differences are zero and not NaN.
  static constexpr float lowest_logarithm = -1e30F;

  /// One token's part in a row. The gradient of its logit is `pull`, less `student` times the
  /// row's `total_pull`.
  struct Term {
    float student;
    float divergence;
    float pull;
  };

  /// From its two log-probabilities.
  LOCKSTEP_INLINE Term term(float of_student, float of_teacher) const {
    if (of_student < lowest_logarithm) of_student = lowest_logarithm;
    if (of_teacher < lowest_logarithm) of_teacher = lowest_logarithm;
    const float p = expf(of_student);
    const float q = expf(of_teacher);
    const float lead = of_student - of_teacher;
    if (mix == 0) return {p, -q * lead, -q};
    if (mix == 1) return {p, p * lead, p * lead};
    const float from_teacher = logf(mix);
    const float from_student = logf(1 - mix) + lead;
    const float gap = from_student - from_teacher;
    const float mixture_lead = (gap > 0 ? from_student : from_teacher) + log1pf(expf(-fabsf(gap)));
    const float pull = (1 - mix) * p * (lead - mixture_lead);
    return {p, pull - mix * q * mixture_lead, pull};
  }

  /// The teacher's probabilities add up to 1, but for rounding.
  LOCKSTEP_INLINE float total_pull(float sum) const { return mix == 0 ? -1 : sum; }

  LOCKSTEP_INLINE float loss_weight(Index row) const {
    return loss_weights.empty() ? 0 : *loss_weights.floats(row);
  }

  LOCKSTEP_INLINE float slope(const Term& of, float total, float weight, bool is_target) const {
    return scale * (of.pull - of.student * total) + weight * (of.student - (is_target ? 1 : 0));
  }
};

}  // namespace lockstep
