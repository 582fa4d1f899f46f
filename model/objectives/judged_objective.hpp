#pragma once

#include "model/objectives/objective.hpp"
#include "model/objectives/post_training.hpp"

namespace lockstep {

/// What an objective makes of a micro-batch, on the host and in fp64.
class Judgement {
 public:
  Judgement(const std::vector<std::string_view>& metrics, Index targets)
      : slopes(targets), metrics_(metrics), scores_(2 * metrics.size()) {}

  /// To a metric's mean. For "loss", `values` add up to the objective's divisor.
  void add(std::string_view metric, double sum, Index values = 1);
  /// Each metric's sum and count.
  const std::vector<double>& scores() const { return scores_; }

  /// By target: the slope of the summed loss in what the head gave for it.
  std::vector<double> slopes;

 private:
  const std::vector<std::string_view>& metrics_;
  std::vector<double> scores_;
};

/// An objective whose loss and metrics are a function of a few numbers that the head gives for
/// each target. Steps and evaluations report the same metrics.
class JudgedObjective : public Objective {
 public:
  /// The first metric is "loss".
  explicit JudgedObjective(std::vector<std::string_view> metrics) : metrics_(std::move(metrics)) {}

  Index floats_per_target() const override { return 2; }
  Index step_score_count() const override { return 2 * std::ssize(metrics_); }
  std::vector<double> step_scores(const HeadPass& at) const override;
  void add_step_scores(std::span<const double> scores, Tally& tally) const override;

  Index score_count(const MicroBatch& /*batch*/) const override { return step_score_count(); }
  std::vector<double> score(const HeadPass& at) const override;
  void add_scores(const MicroBatch& /*batch*/, std::span<const double> scores,
                  Tally& tally) const override {
    add_step_scores(scores, tally);
  }
  std::vector<std::string_view> metrics() const override { return metrics_; }
  double chance_loss() const override { return INFINITY; }

 protected:
  /// `values` are what `apply` has written.
  virtual void judge(const MicroBatch& batch, std::span<const float> values,
                     Judgement& judgement) const = 0;
  virtual Index values_per_target() const { return 1; }
  Judgement judgement_of(const MicroBatch& batch, std::span<const float> values) const;

 private:
  std::vector<std::string_view> metrics_;
};

/// A judged objective that needs one number for each target: the cross-entropy of its token, or
/// the one output of a classifier.
class PointwiseObjective : public JudgedObjective {
 public:
  enum class Value { cross_entropy, output };

  PointwiseObjective(std::vector<std::string_view> metrics, Value value, double temperature = 1)
      : JudgedObjective(std::move(metrics)), value_(value), temperature_(temperature) {}

  void apply(const HeadPass& at, std::optional<float> weight) const override;

 protected:
  /// Whether a target's slope follows from the values of other targets too.
  virtual bool couples_targets() const { return true; }

 private:
  /// Writes these targets' values and, unless that is empty, the gradient of `weight` times each.
  void read_logits(const HeadPass& at, Index first, const Matrix& logits, float weight,
                   const Matrix& d_logits) const;

  Value value_;
  double temperature_;
};

/// ln(1 + e^x) and 1 / (1 + e^-x), for any x.
double softplus(double x);
double logistic(double x);

std::unique_ptr<Objective> preference_objective(const PostTraining& settings);
std::unique_ptr<Objective> reward_objective(Feedback feedback);
std::unique_ptr<Objective> distillation_objective(const PostTraining& settings);
std::unique_ptr<Objective> policy_gradient_objective(const PostTraining& settings);

/// PPO's clipped loss for one sampled token, and its slope in the token's log-probability.
struct ClippedLoss {
  double loss;
  double slope;
  bool is_clipped;

  static ClippedLoss of(double log_ratio, double advantage, double clip_range);
};

}  // namespace lockstep
