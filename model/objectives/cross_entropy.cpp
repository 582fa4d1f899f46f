#include <algorithm>
#include <cmath>
#include <numeric>

#include "model/objectives/class_logits.hpp"

namespace lockstep {
namespace {

class CrossEntropyObjective : public Objective {
 public:
  explicit CrossEntropyObjective(Index classes) : classes_(classes) {}

  Index divisor(const MicroBatch& batch) const override { return batch.targets(); }

  void apply(const HeadPass& at, std::optional<float> weight) const override {
    at.apply_loss(Head::CrossEntropy{at.staged.target_tokens, weight.value_or(0), at.losses},
                  weight.has_value());
  }

  double chance_loss() const override { return std::log(static_cast<double>(classes_)); }

 protected:
  Index classes_;
};

/// Its one score is the summed loss.
class NextTokenObjective : public CrossEntropyObjective {
 public:
  using CrossEntropyObjective::CrossEntropyObjective;

  Index score_count(const MicroBatch& /*batch*/) const override { return 1; }

  std::vector<double> score(const HeadPass& at) const override {
    apply(at, {});
    return step_scores(at);
  }

  void add_scores(const MicroBatch& batch, std::span<const double> scores,
                  Tally& tally) const override {
    tally.add("loss", scores.front(), batch.targets());
  }

  std::vector<std::string_view> metrics() const override { return {"loss"}; }
};

double label_loss(std::span<const float> logits, Token label) {
  const double highest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - highest);
  return std::log(sum) - (logits[label] - highest);
}

void add_label_scores(double loss, Token wanted, Token predicted, Index classes, Tally& tally) {
  tally.add("loss", loss);
  tally.add("accuracy", wanted == predicted ? 1 : 0);
  tally.add_prediction("f1", wanted, predicted, classes);
}

Token likeliest_label(std::span<const float> logits) {
  return static_cast<Token>(std::ranges::max_element(logits) - logits.begin());
}

/// Calls `visit(target, logits)` for the rows that end in this rank's chunks.
void for_each_own_row(const HeadPass& at, Index classes, const auto& visit) {
  std::vector<float> of_row(classes);
  for (const HeadPass::Chunk& chunk : at.chunks) {
    if (chunk.pass.batch.targets == 0) continue;
    const Matrix logits = at.head.logits(chunk.pass, chunk.input);
    for (Index row = 0; row < logits.rows; ++row) {
      download(at.compute.space, logits.floats(row), of_row);
      visit(chunk.pass.batch.first_target + row, of_row);
    }
  }
}

/// Its scores are each row's loss and predicted label.
class LabelObjective : public CrossEntropyObjective {
 public:
  using CrossEntropyObjective::CrossEntropyObjective;

  Index score_count(const MicroBatch& batch) const override { return 2 * batch.targets(); }

  std::vector<double> score(const HeadPass& at) const override {
    std::vector<double> scores(score_count(at.batch));
    for_each_own_row(at, classes_, [&](Index target, std::span<const float> logits) {
      scores[2 * target] = label_loss(logits, at.batch.target_tokens[target]);
      scores[2 * target + 1] = likeliest_label(logits);
    });
    at.share(scores);
    return scores;
  }

  void add_scores(const MicroBatch& batch, std::span<const double> scores,
                  Tally& tally) const override {
    for (Index row = 0; row < batch.targets(); ++row) {
      add_label_scores(scores[2 * row], batch.target_tokens[row],
                       static_cast<Token>(scores[2 * row + 1]), classes_, tally);
    }
  }

  Index scored_rows(Index micro_batch) const override {
    return std::min(micro_batch, Head::most_logit_rows);
  }

  std::vector<std::string_view> metrics() const override { return {"loss", "accuracy", "f1"}; }
};

class ClassLogits : public LabelObjective {
 public:
  using LabelObjective::LabelObjective;

  Index score_count(const MicroBatch& batch) const override { return classes_ * batch.targets(); }

  std::vector<double> score(const HeadPass& at) const override {
    std::vector<double> scores(score_count(at.batch));
    for_each_own_row(at, classes_, [&](Index target, std::span<const float> logits) {
      std::ranges::copy(logits, scores.begin() + classes_ * target);
    });
    at.share(scores);
    return scores;
  }

  void add_scores(const MicroBatch& /*batch*/, std::span<const double> /*scores*/,
                  Tally& /*tally*/) const override {}
};

}  // namespace

std::unique_ptr<Objective> class_logits_objective(Index labels) {
  return std::make_unique<ClassLogits>(labels);
}

void add_classified_row(std::span<const float> logits, Token wanted, Tally& tally) {
  add_label_scores(label_loss(logits, wanted), wanted, likeliest_label(logits), std::ssize(logits),
                   tally);
}

std::unique_ptr<Objective> next_token_objective(Index vocabulary) {
  return std::make_unique<NextTokenObjective>(vocabulary);
}

std::unique_ptr<Objective> label_objective(Index labels) {
  return std::make_unique<LabelObjective>(labels);
}

std::vector<double> Objective::step_scores(const HeadPass& at) const {
  const std::vector<float> losses = at.values(at.staged.targets);
  return {std::accumulate(losses.begin(), losses.end(), 0.0)};
}

}  // namespace lockstep
