// GRPO's loss on sampled answers.
#include "model/objectives/judged_objective.hpp"

namespace lockstep {
namespace {

std::vector<std::string_view> policy_metrics(const PostTraining& settings) {
  std::vector<std::string_view> names{"loss", "sampler_gap", "clipped_share"};
  if (settings.needs_reference()) names.emplace_back("kl");
  return names;
}

class PolicyGradientObjective : public PointwiseObjective {
 public:
  explicit PolicyGradientObjective(const PostTraining& settings)
      : PointwiseObjective(policy_metrics(settings), Value::cross_entropy, settings.temperature),
        of_(settings) {}

  Index divisor(const MicroBatch& batch) const override {
    return batch.targets() + batch.guidance.absent_targets;
  }

 private:
  bool couples_targets() const override { return false; }

  void judge(const MicroBatch& batch, std::span<const float> losses,
             Judgement& judgement) const override {
    const Guidance& guidance = batch.guidance;
    const bool has_ratios = !guidance.before.empty();
    double sum = 0;
    double gaps = 0;
    double divergences = 0;
    double clipped = 0;
    for (Index target = 0; target < batch.targets(); ++target) {
      const double now = -losses[target];
      const double before = has_ratios ? guidance.before[target] : now;
      auto [loss, slope, is_clipped] =
          ClippedLoss::of(now - before, guidance.advantages[target], of_.clip_range);
      if (of_.needs_reference()) {
        const double lag = guidance.reference[target] - now;
        const double divergence = std::expm1(lag) - lag;
        divergences += divergence;
        loss += of_.beta * divergence;
        slope -= of_.beta * std::expm1(lag);
      }
      judgement.slopes[target] = -slope;
      sum += loss;
      gaps += std::abs(before - guidance.sampled[target]);
      clipped += is_clipped ? 1 : 0;
    }
    judgement.add("loss", sum, divisor(batch));
    judgement.add("sampler_gap", gaps, batch.targets());
    if (has_ratios) judgement.add("clipped_share", clipped, divisor(batch));
    if (of_.needs_reference()) judgement.add("kl", divergences, batch.targets());
  }

  PostTraining of_;
};

}  // namespace

std::unique_ptr<Objective> policy_gradient_objective(const PostTraining& settings) {
  return std::make_unique<PolicyGradientObjective>(settings);
}

}  // namespace lockstep
