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
  const Outcome outcome =
      succeed(3, branch_from(6, {"--decay-steps=4", "--zero=3", "--save-every=never"}));
  EXPECT_THAT(outcome.messages,
              AllOf(HasSubstr("branched after step 6"), testing::Not(HasSubstr("lacks steps"))));
  expect_branch_of({"--config", config, "--moments=int8", "--warmup-steps=4", "--lr-schedule=wsd",
                    "--steps=10", "--decay-steps=4"},
                   6);
  EXPECT_EQ(contents(), before);
  const Json from = read_lines(branch / "jobs.jsonl").front()["from"];
  EXPECT_EQ(from["digest"], logged_steps(out)[5]["digest"]);
  EXPECT_EQ(from["same_recipe"], true);
  EXPECT_EQ(succeed(2, {"verify", "--replay", branch}).results().at(0)["first_step"], 7);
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
           {{"--steps=4", "--decay-steps=4"}, "has none left"},
           {{"--stop-after=5"}, "a step after 6"},
           {{"--moments=bf16", "--allow-recipe-change"}, "step-00000006"}}) {
    EXPECT_THAT(error_of(run(program(2) + branch_from(6, changes)), 2), HasSubstr(cause));
    EXPECT_FALSE(exists(branch));
  }
  EXPECT_THAT(error_of(run(program(2) + branch_from(7, {})), 2), HasSubstr("--from: "));
  succeed(1, branch_from(6, {"--decay-steps=2", "--data", other, "--allow-recipe-change",
                             "--save-every=never"}));
  EXPECT_EQ(logged_steps(branch).back()["tokens"], 3);
  EXPECT_EQ(read_lines(branch / "jobs.jsonl").front()["from"]["same_recipe"], false);
  EXPECT_THAT(run(program() + Words{"diff", branch, out}).messages,
              HasSubstr(" --from " + checkpoint(6).string() + " --allow-recipe-change"));
}

TEST_F(SavingBranches, StepsThatOverflowDoNotDelayTheDecay) {
  train_trunk({"--precision=fp16", "--loss-scale=4e6", "--loss-scale-hysteresis=1"});
  ASSERT_EQ(logged_steps(out)[1]["skipped"], true);
  succeed(2, branch_from(9, {"--decay-steps=4", "--decay-shape=linear"}));
  const std::vector<Json> steps = logged_steps(branch);
  EXPECT_GT(steps[0]["lr"], 0);
  EXPECT_DOUBLE_EQ(steps[3]["lr"], steps[0]["lr"].get<double>() / 4);
  expect_branch_of({"--config", branch / "recipe.yaml"}, 9);
}

TEST_F(SavingBranches, SavesAtOnceAndSaysIfItsOriginWentBefore) {
  train_trunk();
  const Words command = branch_from(6, {"--decay-steps=4"});
  succeed(1, command + Words{"--stop-after=9"});
  EXPECT_THAT(names_in(branch / "checkpoints"), ElementsAre("step-00000007", "step-00000009"));
  remove_all(branch / "checkpoints");
  remove_all(checkpoint(6));
  EXPECT_THAT(error_of(run(program(2) + command), 2), HasSubstr("from which it began, is gone"));
}

TEST_F(SavingBranches, AFinishedDecayAndAFolderInsideTheTrunkAreRefused) {
  succeed(1, train({"--lr-schedule=cosine", "--warmup-steps=1"}));
  EXPECT_THAT(error_of(run(program() + branch_from(6, {"--decay-steps=2"})), 2),
              HasSubstr("nothing is left to decay"));
  for (const char* inside : {"model", "checkpoints/decay"}) {
    branch = out / inside;
    EXPECT_THAT(error_of(run(program() + branch_from(6, {"--decay-steps=2"})), 2),
                HasSubstr("belongs to the run"));
  }
}

}  // namespace
}  // namespace lockstep::test
