#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

class SavingBranches : public ResumableRun {
 protected:
  /// Twelve steps, of which the first nine are taken and every third is saved.
  void train_trunk(const Words& schedule = {}) {
    succeed(1, train(schedule +
                     Words{"--steps=12", "--warmup-steps=4", "--save-every=3", "--stop-after=9"}));
  }
  Words branch_from(int step, const Words& changes) const {
    return Words{"train", "--from", checkpoint(step), "--out", branch, "--export-dtype=fp32"} +
           changes;
  }
  /// Expects that one run on one rank, with these options, has the branch's steps and weights.
  void expect_branch_of(const Words& options, int step) const {
    const Path whole = scratch / "whole";
    remove_all(whole);
    succeed(1, Words{"train", "--out", whole, "--export-dtype=fp32"} + options);
    std::vector<Json> steps = logged_steps(whole);
    steps.erase(steps.begin(), steps.begin() + step);
    EXPECT_EQ(logged_steps(branch), steps);
    EXPECT_TRUE(exported_weights(branch) == exported_weights(whole));
  }

  Path branch = scratch / "branch";
};

TEST_F(SavingBranches, ADecayFromACheckpointIsTheWsdRunThatEndsThere) {
  train_trunk({"--moments=int8"});
  const auto before = contents();
  const Outcome outcome = succeed(3, branch_from(6, {"--decay-steps=4", "--zero=3"}));
  EXPECT_THAT(outcome.messages,
              AllOf(HasSubstr("branched after step 6"), testing::Not(HasSubstr("lacks steps"))));
  expect_branch_of({"--config", config, "--moments=int8", "--warmup-steps=4", "--lr-schedule=wsd",
                    "--steps=10", "--decay-steps=4"},
                   6);
  EXPECT_EQ(contents(), before);
  const Json from = read_lines(branch / "jobs.jsonl").front()["from"];
  EXPECT_EQ(from["digest"], logged_steps(out)[5]["digest"]);
  EXPECT_EQ(from["same_recipe"], true);
}

TEST_F(SavingBranches, AnyCurveDecaysFromTheRateThatItHasReached) {
  for (const auto& [schedule, step] :
       std::vector<std::pair<std::string, int>>{{"cosine", 6}, {"inverse-sqrt", 6}, {"wsd", 3}}) {
    remove_all(out);
    remove_all(branch);
    train_trunk({"--lr-schedule", schedule});
    succeed(1, branch_from(step, {"--decay-steps=2", "--decay-shape=linear"}));
    const std::vector<Json> steps = logged_steps(branch);
    const double reached = logged_steps(out)[step]["lr"];
    ASSERT_EQ(steps.size(), 2U) << schedule;
    EXPECT_EQ(steps[0]["lr"], reached) << schedule;
    EXPECT_EQ(steps[1]["lr"], reached / 2) << schedule;
    expect_branch_of({"--config", branch / "recipe.yaml"}, step);
  }
}

TEST_F(SavingBranches, ResumesOnAnyLayoutOnceItsOriginIsGone) {
  train_trunk({"--lora-rank=2"});
  const Words command = branch_from(6, {"--config", out / "recipe.yaml", "--decay-steps=4"});
  succeed(1, command + Words{"--stop-after=8"});
  EXPECT_THAT(error_of(run(program() + branch_from(3, {"--decay-steps=4"})), 2),
              HasSubstr("already holds a run that did not begin from"));
  remove_all(out / "checkpoints");
  succeed(2, command + Words{"--zero=2"});
  expect_branch_of({"--config", branch / "recipe.yaml"}, 6);
  EXPECT_THAT(succeed(1, command).messages, HasSubstr("is finished"));
}

TEST_F(SavingBranches, ACrashBeforeTheFirstSaveStartsOverFromTheOrigin) {
  train_trunk();
  succeed(1, branch_from(6, {"--decay-steps=4", "--stop-after=8"}));
  remove_all(branch / "checkpoints");
  succeed(1, {"train", "--config", branch / "recipe.yaml", "--out", branch, "--export-dtype=fp32"});
  expect_branch_of({"--config", branch / "recipe.yaml"}, 6);
}

TEST_F(SavingBranches, AnotherPastNeedsConsent) {
  train_trunk();
  const Path other = scratch.write("other.jsonl", R"({"input_ids": [5, 6, 7]})");
  for (const auto& [changes, cause] : std::map<Words, std::string>{
           {{"--lr-schedule=cosine"}, "step 6 would have had another rate"},
           {{"--decay-steps=2", "--data", other}, "the fingerprint of the data"},
           {{"--steps=6"}, "has none left"},
           {{"--moments=bf16", "--allow-recipe-change"}, "step-00000006"}}) {
    EXPECT_THAT(error_of(run(program(2) + branch_from(6, changes)), 2), HasSubstr(cause));
    EXPECT_FALSE(exists(branch));
  }
  EXPECT_THAT(error_of(run(program(2) + branch_from(7, {})), 2), HasSubstr("--from: "));
  succeed(1, branch_from(6, {"--decay-steps=2", "--data", other, "--allow-recipe-change"}));
  EXPECT_EQ(logged_steps(branch).back()["tokens"], 3);
  EXPECT_EQ(read_lines(branch / "jobs.jsonl").front()["from"]["same_recipe"], false);
}

}  // namespace
}  // namespace lockstep::test
