// A student's divergence from its teacher, and MiniLLM's objective.
#include <algorithm>

#include "model/objectives/judged_objective.hpp"

namespace lockstep {
namespace {

std::vector<std::string_view> distillation_metrics(const PostTraining& settings) {
  if (settings.is_minillm()) return {"loss", "kl", "text_loss"};
  return {"loss", "text_loss"};
}

/// Consecutive targets whose divergences are of one kind.
struct DistilledStretch {
  Index first;
  Index end;
  bool is_text;  ///< MiniLLM's plain text, which nobody sampled.
};

std::vector<DistilledStretch> distilled_stretches(const MicroBatch& batch) {
  const std::vector<std::int32_t>& context = batch.guidance.context_targets;
  const std::vector<Index> starts = batch.target_starts();
  std::vector<DistilledStretch> all;
  for (std::size_t row = 0; row + 1 < starts.size(); ++row) {
    const bool is_text = !context.empty() && context[row] > 0;
    if (all.empty() || all.back().is_text != is_text) all.push_back({starts[row], 0, is_text});
    all.back().end = starts[row + 1];
  }
  return all;
}

/// Its values are the divergences of all targets, and then their cross-entropies. Both heads
/// project one tile at a time, so whole logits never exist.
class DistillationObjective : public JudgedObjective {
 public:
  explicit DistillationObjective(const PostTraining& settings)
      : JudgedObjective(distillation_metrics(settings)), of_(settings) {}

  Index divisor(const MicroBatch& batch) const override { return batch.targets(); }
  bool needs_teacher() const override { return true; }
  Index floats_per_target() const override { return 3; }

  void apply(const HeadPass& at, std::optional<float> given_weight) const override {
    const Compute& compute = at.compute;
    const Index targets = at.staged.targets;
    const float weight = given_weight.value_or(0);
    const std::vector<DistilledStretch> stretches = distilled_stretches(at.batch);
    Matrix loss_weights;
    if (of_.is_minillm() && given_weight) {
      loss_weights = Matrix::dense(at.losses + 2 * targets, DType::fp32, targets, 1);
      upload(compute.space, weights_of_losses(at.batch, weight), loss_weights.floats());
    }
    const auto compare = [&](Index first, const Matrix& logits, const Matrix& d_logits) {
      const Matrix teacher = at.teacher->logits_of(first, logits.rows);
      // One table may have more padding than the other, and its model masks that.
      const Index shared = std::min(logits.columns, teacher.columns);
      for (const DistilledStretch& stretch : stretches) {
        const Index begin = std::max(stretch.first, first);
        const Index count = std::min(stretch.end, first + logits.rows) - begin;
        if (count <= 0) continue;
        const auto part = [&](const Matrix& all) {
          return all.row_range(begin - first, count).column_range(0, shared);
        };
        compute.kernels.divergence(
            compute.space,
            {part(logits), part(teacher), stretch.is_text ? 0 : static_cast<float>(of_.beta),
             at.staged.target_tokens + begin, at.losses + begin, at.losses + targets + begin,
             part(d_logits), static_cast<float>(weight * divergence_weight(at.batch, stretch)),
             loss_weights.row_range(begin, count)});
      }
      if (!d_logits.empty() && shared < logits.columns)
        compute.kernels.fill(compute.space, 0,
                             d_logits.column_range(shared, logits.columns - shared));
    };
    at.apply_loss(compare, given_weight.has_value());
  }

 private:
  Index values_per_target() const override { return 2; }

  double divergence_weight(const MicroBatch& batch, const DistilledStretch& stretch) const {
    const Guidance& guidance = batch.guidance;
    return stretch.is_text ? guidance.text_weight * of_.text_teacher_share : guidance.main_weight;
  }

  double text_loss_weight(const MicroBatch& batch) const {
    return batch.guidance.text_weight * (1 - of_.text_teacher_share);
  }

  /// The policy has not changed since it sampled, so the ratio is known before the head runs.
  ClippedLoss policy_loss(const Guidance& guidance, Index target) const {
    if (guidance.advantages.empty()) return {};
    return ClippedLoss::of(double{guidance.sampled[target]} - guidance.before[target],
                           guidance.advantages[target], of_.clip_range);
  }

  std::vector<float> weights_of_losses(const MicroBatch& batch, double weight) const {
    std::vector<float> weights;
    weights.reserve(batch.targets());
    for (const DistilledStretch& stretch : distilled_stretches(batch)) {
      for (Index target = stretch.first; target < stretch.end; ++target) {
        const double own = stretch.is_text ? text_loss_weight(batch)
                                           : -batch.guidance.main_weight *
                                                 policy_loss(batch.guidance, target).slope;
        weights.push_back(static_cast<float>(weight * own));
      }
    }
    return weights;
  }

  void judge(const MicroBatch& batch, std::span<const float> values,
             Judgement& judgement) const override {
    for (const DistilledStretch& stretch : distilled_stretches(batch)) {
      double divergences = 0;
      double losses = 0;
      double policy_losses = 0;
      for (Index target = stretch.first; target < stretch.end; ++target) {
        divergences += values[target];
        losses += values[batch.targets() + target];
        if (!stretch.is_text) policy_losses += policy_loss(batch.guidance, target).loss;
      }
      const Index count = stretch.end - stretch.first;
      const double further = stretch.is_text ? text_loss_weight(batch) * losses
                                             : batch.guidance.main_weight * policy_losses;
      judgement.add("loss", divergence_weight(batch, stretch) * divergences + further, count);
      if (stretch.is_text || !of_.is_minillm()) {
        judgement.add("text_loss", losses, count);
      } else {
        judgement.add("kl", divergences, count);
      }
    }
  }

  PostTraining of_;
};

}  // namespace

std::unique_ptr<Objective> distillation_objective(const PostTraining& settings) {
  return std::make_unique<DistillationObjective>(settings);
}

}  // namespace lockstep
