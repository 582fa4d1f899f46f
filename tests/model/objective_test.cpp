#include "tests/support/baseline.hpp"

namespace lockstep::test {
namespace {

/// Of a label objective that has made these predictions.
Tally tally_of(Index labels, const std::vector<std::pair<Token, Token>>& wanted_and_predicted) {
  MicroBatch batch;
  std::vector<double> scores;
  for (const auto& [wanted, predicted] : wanted_and_predicted) {
    batch.target_tokens.push_back(wanted);
    scores.insert(scores.end(), {static_cast<double>(wanted), static_cast<double>(predicted)});
  }
  Tally tally;
  label_objective(labels)->add_scores(batch, scores, tally);
  return tally;
}

TEST(Metrics, AreReducedAsTheyAreDeclared) {
  // Precision 2/3 and recall 1/2.
  const Tally two = tally_of(2, {{1, 1}, {1, 1}, {1, 0}, {1, 0}, {0, 1}, {0, 0}});
  EXPECT_DOUBLE_EQ(two.value("loss"), 4.0 / 6);
  EXPECT_DOUBLE_EQ(two.value("accuracy"), 0.5);
  EXPECT_DOUBLE_EQ(two.value("f1"), 4.0 / 7);
  // The labels score 0.8, 0 and 0, and the fourth never occurs.
  EXPECT_DOUBLE_EQ(tally_of(4, {{0, 0}, {1, 2}, {2, 1}, {0, 0}, {1, 0}, {2, 1}}).value("f1"),
                   0.8 / 3);

  Tally tally;
  for (const char* name : {"targets", "loss"}) {
    tally.add(name, 6, 2);
    tally.add(name, 2, 2);
  }
  EXPECT_EQ(tally.value("targets"), 8);
  EXPECT_EQ(tally.value("loss"), 2);
  EXPECT_FALSE(tally.has("accuracy"));
  EXPECT_THROW(tally.add("undeclared", 1), std::logic_error);
}

/// The next-token loss, as a mean over rows.
class MeanOverRows : public Objective {
 public:
  Index divisor(const MicroBatch& batch) const override { return batch.size().rows; }
  void apply(const HeadPass& at, std::optional<float> weight) const override {
    tokens_->apply(at, weight);
  }
  Index score_count(const MicroBatch& /*batch*/) const override { return 1; }
  std::vector<double> score(const HeadPass& at) const override { return tokens_->score(at); }
  void add_scores(const MicroBatch& batch, std::span<const double> scores,
                  Tally& tally) const override {
    tally.add("loss", scores.front(), divisor(batch));
  }
  std::vector<std::string_view> metrics() const override { return {"loss"}; }
  double chance_loss() const override { return 0; }

 private:
  std::unique_ptr<Objective> tokens_ = next_token_objective(1);
};

TEST(FamilyLayoutsWithAnotherObjective, ScaleTheLossAndGradientAlikeOnEveryLayout) {
  Inputs inputs = read_inputs(fixture("tied"),
                              {"--data", fixture("rows.jsonl"), "--steps=2", "--micro-batch=2"});
  const Step by_targets = Session(alone(), inputs).train().front();
  inputs.model.objective = std::make_unique<MeanOverRows>();
  Session plain(alone(), inputs);
  const std::vector<Step> by_rows = plain.train();
  const double ratio =
      static_cast<double>(by_targets.targets) / static_cast<double>(by_targets.examples);
  ASSERT_GT(ratio, 2);
  EXPECT_NEAR(by_rows.front().loss / by_targets.loss, ratio, 1e-12);
  EXPECT_NEAR(by_rows.front().gradient_norm / by_targets.gradient_norm, ratio, 1e-5 * ratio);

  Session sharded(world(), inputs, {.placement = {3, world().size(), 2}});
  EXPECT_EQ(sharded.train().back().digest, by_rows.back().digest);
  EXPECT_EQ(sharded.mean_loss(), plain.mean_loss());
}

}  // namespace
}  // namespace lockstep::test
