#include "model/objectives/judged_objective.hpp"

#include <algorithm>
#include <stdexcept>

namespace lockstep {
namespace {

class TargetValues : public PointwiseObjective {
 public:
  TargetValues(Value value, double temperature)
      : PointwiseObjective({}, value, temperature), sign_(value == Value::output ? 1 : -1) {}

  Index divisor(const MicroBatch& batch) const override { return batch.targets(); }
  Index score_count(const MicroBatch& batch) const override { return batch.targets(); }

  std::vector<double> score(const HeadPass& at) const override {
    apply(at, {});
    const std::vector<float> values = at.values(at.staged.targets);
    std::vector<double> scores(values.begin(), values.end());
    for (double& each : scores) each *= sign_;
    return scores;
  }

 private:
  void judge(const MicroBatch& /*batch*/, std::span<const float> /*values*/,
             Judgement& /*judgement*/) const override {}

  double sign_;
};

}  // namespace

void Judgement::add(std::string_view metric, double sum, Index values) {
  const auto place =
      static_cast<std::size_t>(std::ranges::find(metrics_, metric) - metrics_.begin());
  scores_.at(2 * place) += sum;
  scores_[2 * place + 1] += static_cast<double>(values);
}

Judgement JudgedObjective::judgement_of(const MicroBatch& batch,
                                        std::span<const float> values) const {
  Judgement judgement(metrics_, batch.targets());
  judge(batch, values, judgement);
  return judgement;
}

std::vector<double> JudgedObjective::step_scores(const HeadPass& at) const {
  return judgement_of(at.batch, at.values(values_per_target() * at.batch.targets())).scores();
}

std::vector<double> JudgedObjective::score(const HeadPass& at) const {
  apply(at, {});
  return step_scores(at);
}

void JudgedObjective::add_step_scores(std::span<const double> scores, Tally& tally) const {
  for (std::size_t place = 0; place < metrics_.size(); ++place) {
    const double count = scores[2 * place + 1];
    const double sum = scores[2 * place] + (place == 0 ? count * neutral_loss() : 0);
    if (count > 0 || sum != 0) tally.add(metrics_[place], sum, static_cast<Index>(count));
  }
}

void PointwiseObjective::read_logits(const HeadPass& at, Index first, const Matrix& logits,
                                     float weight, const Matrix& d_logits) const {
  const Compute& compute = at.compute;
  if (value_ == Value::output) {
    compute.kernels.convert(compute.space, logits,
                            Matrix::dense(at.losses + first, DType::fp32, logits.rows, 1));
    if (!d_logits.empty()) compute.kernels.fill(compute.space, weight, d_logits);
    return;
  }
  cross_entropy_at(compute, temperature_, logits, at.staged.target_tokens + first, weight,
                   at.losses + first, d_logits);
}

void PointwiseObjective::apply(const HeadPass& at, std::optional<float> weight) const {
  const Compute& compute = at.compute;
  const Index targets = at.staged.targets;
  std::vector<float> values(targets);
  const auto read_alone = [&](Index first, const Matrix& logits, const Matrix& /*d_logits*/) {
    read_logits(at, first, logits, 0, {});
  };
  if (!weight) return at.apply_loss(read_alone, false);
  // Logits are back-propagated before the next are read, so several calls need a pass first.
  if (couples_targets() && !at.is_one_call()) {
    at.apply_loss(read_alone, false);
    values = at.values(targets);
  }

  const auto read_and_weigh = [&](Index first, const Matrix& logits, const Matrix& d_logits) {
    read_logits(at, first, logits, weight.value(), d_logits);
    const std::span own = std::span(values).subspan(first, logits.rows);
    download(compute.space, at.losses + first, own);
    const std::vector<double> slopes = judgement_of(at.batch, values).slopes;
    const Matrix factors = Matrix::dense(at.losses + targets, DType::fp32, logits.rows, 1);
    upload(compute.space,
           std::vector<float>(slopes.begin() + first, slopes.begin() + first + logits.rows),
           factors.floats());
    compute.kernels.gate(compute.space, {{Activation::identity}, factors, d_logits}, d_logits);
  };
  at.apply_loss(read_and_weigh, true);
}

void cross_entropy_at(const Compute& compute, double temperature, const Matrix& logits,
                      const Token* targets, float weight, float* losses, const Matrix& gradient) {
  const auto factor = static_cast<float>(1 / temperature);
  if (factor != 1)
    compute.kernels.blend(compute.space, {.source = logits, .factor = factor}, logits);
  compute.kernels.cross_entropy(compute.space, logits, targets, weight * factor, losses, gradient);
}

std::unique_ptr<Objective> log_probability_objective(double temperature) {
  return std::make_unique<TargetValues>(PointwiseObjective::Value::cross_entropy, temperature);
}

std::unique_ptr<Objective> output_objective() {
  return std::make_unique<TargetValues>(PointwiseObjective::Value::output, 1);
}

double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

double logistic(double x) {
  const double small = std::exp(-std::abs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

ClippedLoss ClippedLoss::of(double log_ratio, double advantage, double clip_range) {
  const double ratio = std::exp(log_ratio);
  const double clipped = std::clamp(ratio, 1 - clip_range, 1 + clip_range);
  if (clipped * advantage < ratio * advantage) return {-clipped * advantage, 0, true};
  return {-ratio * advantage, -ratio * advantage, false};
}

std::unique_ptr<Objective> post_training_objective(const PostTraining& settings) {
  switch (settings.task) {
    case Task::dpo: return preference_objective(settings);
    case Task::reward: return reward_objective(settings.feedback);
    case Task::distill: return distillation_objective(settings);
    case Task::grpo: return policy_gradient_objective(settings);
    default: throw std::logic_error("that task is not one of post-training");
  }
}

}  // namespace lockstep
