// DPO and its relatives, and reward models.
#include <algorithm>
#include <numbers>

#include "model/objectives/judged_objective.hpp"

namespace lockstep {
namespace {

/// The targets of one row's answer.
struct ScoredAnswer {
  Index first = 0;
  Index end = 0;
  double log_probability = 0;
  /// Over the reference's. Equal values cancel token by token, so it is then exactly 0.
  double lead = 0;

  double length() const { return static_cast<double>(end - first); }
  double mean() const { return log_probability / length(); }

  /// `slope` is that of the loss in the answer's log-probability.
  void pass_on(double slope, Judgement& judgement) const {
    for (Index target = first; target < end; ++target) judgement.slopes[target] -= slope;
  }
};

std::vector<ScoredAnswer> scored_answers(const MicroBatch& batch, std::span<const float> losses) {
  const Guidance& guidance = batch.guidance;
  const std::vector<Index> starts = batch.target_starts();
  std::vector<ScoredAnswer> answers;
  for (std::size_t row = 0; row + 1 < starts.size(); ++row) {
    const Index context = guidance.context_targets.empty() ? 0 : guidance.context_targets[row];
    ScoredAnswer& answer =
        answers.emplace_back(ScoredAnswer{starts[row] + context, starts[row + 1]});
    for (Index target = answer.first; target < answer.end; ++target) {
      answer.log_probability -= losses[target];
      if (!guidance.reference.empty())
        answer.lead -= double{losses[target]} + guidance.reference[target];
    }
  }
  return answers;
}

void add_rewards_of_pair(double chosen, double rejected, Judgement& judgement) {
  judgement.add("accuracy", chosen > rejected ? 1 : 0);
  judgement.add("margin", chosen - rejected);
  judgement.add("chosen_reward", chosen);
  judgement.add("rejected_reward", rejected);
}

std::vector<std::string_view> preference_metrics(std::string_view further = {}) {
  std::vector<std::string_view> names{"loss", "accuracy", "margin", "chosen_reward",
                                      "rejected_reward"};
  if (!further.empty()) names.push_back(further);
  return names;
}

/// The log-odds of exp(mean), and their slope in it. They would be infinite for a certain answer.
std::pair<double, double> log_odds(double mean) {
  constexpr double most_certain = -0x1p-24;
  const double rest = -std::expm1(std::min(mean, most_certain));
  return {mean - std::log(rest), mean > most_certain ? 1 : 1 / rest};
}

class PairObjective : public PointwiseObjective {
 public:
  explicit PairObjective(const PostTraining& settings)
      : PointwiseObjective(
            preference_metrics(settings.preference_loss == PreferenceLoss::orpo ? "text_loss" : ""),
            Value::cross_entropy),
        of_(settings) {}

  Index divisor(const MicroBatch& batch) const override { return batch.size().rows / 2; }
  double neutral_loss() const override {
    return of_.preference_loss == PreferenceLoss::sigmoid ? std::numbers::ln2 : 0;
  }

 private:
  void judge(const MicroBatch& batch, std::span<const float> losses,
             Judgement& judgement) const override {
    const std::vector<ScoredAnswer> answers = scored_answers(batch, losses);
    for (std::size_t row = 0; row + 1 < answers.size(); row += 2) {
      const ScoredAnswer& chosen = answers[row];
      const ScoredAnswer& rejected = answers[row + 1];
      double loss = judge_pair(chosen, rejected, judgement) - neutral_loss();
      if (of_.preference_loss == PreferenceLoss::orpo) {
        const Index first = row == 0 ? 0 : answers[row - 1].end;
        loss += judge_text(losses, first, chosen.end, batch.guidance.text_weight, judgement);
      }
      judgement.add("loss", loss);
      const bool leads = of_.needs_reference();
      add_rewards_of_pair(of_.beta * (leads ? chosen.lead : chosen.mean()),
                          of_.beta * (leads ? rejected.lead : rejected.mean()), judgement);
    }
  }

  double judge_pair(const ScoredAnswer& chosen, const ScoredAnswer& rejected,
                    Judgement& judgement) const {
    const double beta = of_.beta;
    const auto by_means = [&](double of_chosen, double of_rejected) {
      chosen.pass_on(of_chosen / chosen.length(), judgement);
      rejected.pass_on(-of_rejected / rejected.length(), judgement);
    };
    if (of_.preference_loss == PreferenceLoss::ipo) {
      const double gap =
          chosen.lead / chosen.length() - rejected.lead / rejected.length() - 1 / (2 * beta);
      by_means(2 * gap, 2 * gap);
      return gap * gap;
    }
    if (of_.preference_loss == PreferenceLoss::simpo) {
      const double margin = beta * (chosen.mean() - rejected.mean()) - of_.simpo_gamma;
      by_means(-beta * logistic(-margin), -beta * logistic(-margin));
      return softplus(-margin);
    }
    if (of_.preference_loss == PreferenceLoss::orpo) {
      const auto [of_chosen, chosen_slope] = log_odds(chosen.mean());
      const auto [of_rejected, rejected_slope] = log_odds(rejected.mean());
      const double slope = -beta * logistic(of_rejected - of_chosen);
      by_means(slope * chosen_slope, slope * rejected_slope);
      return beta * softplus(of_rejected - of_chosen);
    }
    const double margin = beta * (chosen.lead - rejected.lead);
    chosen.pass_on(-beta * logistic(-margin), judgement);
    rejected.pass_on(beta * logistic(-margin), judgement);
    return softplus(-margin);
  }

  static double judge_text(std::span<const float> losses, Index first, Index end, double weight,
                           Judgement& judgement) {
    double sum = 0;
    for (Index target = first; target < end; ++target) {
      sum += losses[target];
      judgement.slopes[target] += weight;
    }
    judgement.add("text_loss", sum, end - first);
    return weight * sum;
  }

  PostTraining of_;
};

/// Its margin is an answer's reward over the baseline, or under it if the answer is undesirable.
class KtoObjective : public PointwiseObjective {
 public:
  explicit KtoObjective(const PostTraining& settings)
      : PointwiseObjective(preference_metrics("kl"), Value::cross_entropy), of_(settings) {}

  Index divisor(const MicroBatch& batch) const override { return batch.size().rows; }

 private:
  void judge(const MicroBatch& batch, std::span<const float> losses,
             Judgement& judgement) const override {
    const std::vector<ScoredAnswer> answers = scored_answers(batch, losses);
    for (std::size_t row = 0; row < answers.size(); ++row) {
      const bool is_desirable =
          of_.feedback == Feedback::pairs ? row % 2 == 0 : batch.row_values[row] != 0;
      const double weight = is_desirable ? of_.desirable_weight : of_.undesirable_weight;
      const double factor = is_desirable ? of_.beta : -of_.beta;
      const double margin = factor * (answers[row].lead - batch.guidance.baseline);
      answers[row].pass_on(-weight * factor * logistic(margin) * logistic(-margin), judgement);
      judgement.add("loss", weight * logistic(-margin));
      judgement.add("accuracy", margin > 0 ? 1 : 0);
      judgement.add("margin", margin);
      judgement.add(is_desirable ? "chosen_reward" : "rejected_reward",
                    of_.beta * answers[row].lead);
      judgement.add("kl", batch.guidance.baseline);
    }
  }

  PostTraining of_;
};

class RankingObjective : public PointwiseObjective {
 public:
  RankingObjective() : PointwiseObjective(preference_metrics(), Value::output) {}

  Index divisor(const MicroBatch& batch) const override { return batch.targets() / 2; }

 private:
  void judge(const MicroBatch& batch, std::span<const float> scores,
             Judgement& judgement) const override {
    for (std::size_t row = 0; row + 1 < scores.size(); row += 2) {
      const double margin = double{scores[row]} - scores[row + 1] - batch.row_values[row];
      judgement.slopes[row] = -logistic(-margin);
      judgement.slopes[row + 1] = logistic(-margin);
      judgement.add("loss", softplus(-margin));
      add_rewards_of_pair(scores[row], scores[row + 1], judgement);
    }
  }
};

class RegressionObjective : public PointwiseObjective {
 public:
  RegressionObjective() : PointwiseObjective({"loss", "absolute_error"}, Value::output) {}

  Index divisor(const MicroBatch& batch) const override { return batch.targets(); }

 private:
  bool couples_targets() const override { return false; }

  void judge(const MicroBatch& batch, std::span<const float> scores,
             Judgement& judgement) const override {
    for (std::size_t row = 0; row < scores.size(); ++row) {
      const double error = double{scores[row]} - batch.row_values[row];
      judgement.slopes[row] = 2 * error;
      judgement.add("loss", error * error);
      judgement.add("absolute_error", std::abs(error));
    }
  }
};

}  // namespace

std::unique_ptr<Objective> preference_objective(const PostTraining& settings) {
  if (settings.preference_loss == PreferenceLoss::kto)
    return std::make_unique<KtoObjective>(settings);
  return std::make_unique<PairObjective>(settings);
}

std::unique_ptr<Objective> reward_objective(Feedback feedback) {
  if (feedback == Feedback::scores) return std::make_unique<RegressionObjective>();
  return std::make_unique<RankingObjective>();
}

}  // namespace lockstep
