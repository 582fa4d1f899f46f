#include "tests/support/planted.hpp"
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

class Verify : public ResumableRun {
 protected:
  Words verify(const Words& changes) const { return Words{"verify", "--config", config} + changes; }
};

TEST_F(Verify, ASoundLayoutAgreesWithOnePlainRank) {
  const Json verdict =
      succeed(3, verify({"--zero=3", "--offload-optimizer=disk", "--stress-seed=1", "--out", out}))
          .results()
          .at(0);
  EXPECT_EQ(verdict["agree"], true);
  EXPECT_EQ(verdict["last_step"], 3);
  EXPECT_THAT(verdict["layout"].get<std::string>(), HasSubstr("3 ranks, --zero 3"));
  EXPECT_THAT(verdict["plain_layout"].get<std::string>(), HasSubstr("1 rank, --zero 0"));
  EXPECT_FALSE(exists(out));
  EXPECT_THAT(succeed(1, verify({})).messages, HasSubstr("shows only that the run repeats"));
}

TEST_F(Verify, ThePlainLayoutStaysInsideTheBudget) {
  const Json plan = succeed(1, {"plan", "--config", config, "--json"}).results().at(0);
  const std::string budget = std::to_string(plan["needs"]["device"].get<Index>() - 1) + "B";
  const Json verdict = succeed(2, verify({"--device-memory", budget})).results().at(0);
  EXPECT_EQ(verdict["agree"], true);
  EXPECT_THAT(verdict["plain_layout"].get<std::string>(),
              testing::AnyOf(HasSubstr("selective"), HasSubstr("full"), HasSubstr("host")));
}

TEST_F(Verify, NamesADroppedMicroBatch) {
  const Outcome outcome =
      run_with_fault("drop 1 2", 2, verify({"--zero=0", "--global-batch=2", "--shuffle=false"}));
  EXPECT_THAT(error_of(outcome, 1),
              testing::ContainsRegex("differ in step 2: micro-batch . of 2 .*rows.jsonl line [34]. "
                                     "was dropped"));
  EXPECT_EQ(outcome.results().at(0)["agree"], false);
  EXPECT_EQ(outcome.results().at(0)["differing_step"], 2);
}

TEST_F(Verify, NamesTheTensorOfAFlippedBit) {
  const Outcome outcome = run_with_fault("flip 0 1", 2, verify({"--zero=3"}));
  EXPECT_THAT(error_of(outcome, 1), HasSubstr("differ in step 1"));
  EXPECT_THAT(outcome.results().at(0)["tensors"].dump(), HasSubstr("model.layers.0."));
}

TEST_F(Verify, TellsALayoutsDivergenceFromARecipes) {
  EXPECT_THAT(error_of(run_with_fault("ruin 1 2", 2, verify({"--zero=3"})), 1),
              AllOf(HasSubstr("differ in step 2: on the given layout the loss is not finite"),
                    HasSubstr("is in the weight model.embed_tokens.weight"),
                    HasSubstr("on the plain one all is finite")));
  EXPECT_THAT(error_of(run(program(2) + verify({"--lr=1e38", "--warmup-steps=0"})), 3),
              HasSubstr("both layouts diverge alike, so the cause is in the recipe. Step 2: "));
}

TEST_F(Verify, AReplayKeepsToTheStepsOfItsRecipe) {
  succeed(1, train({"--stop-after=2"}));
  succeed(1, train({"--allow-recipe-change", "--lr=0.02", "--data", fixture("long-rows.jsonl"),
                    "--seq-len=16"}));
  EXPECT_EQ(succeed(1, {"verify", "--replay", out}).results().at(0),
            (Json{{"agree", true}, {"first_step", 3}, {"last_step", 5}}));
  EXPECT_EQ(succeed(1, verify({"--replay", out})).results().at(0),
            (Json{{"agree", true}, {"first_step", 1}, {"last_step", 2}}));
  remove_all(checkpoint(2));
  EXPECT_THAT(error_of(run(program() + Words{"verify", "--replay", out}), 2),
              AllOf(HasSubstr("step 1 of "), HasSubstr("--lr was 0.01 and is 0.02")));
}

TEST_F(Verify, OneRankAuditsAStretchOfARun) {
  succeed(3, train({"--zero=3", "--save-every=2", "--precision=fp16"}));
  const auto before = contents();
  EXPECT_EQ(succeed(1, {"verify", "--replay", out}).results().at(0),
            (Json{{"agree", true}, {"first_step", 5}, {"last_step", 6}}));
  const Words replay{"verify", "--replay", checkpoint(2), "--offload-optimizer=host"};
  EXPECT_EQ(succeed(2, replay).results().at(0)["last_step"], 5);
  EXPECT_EQ(contents(), before);

  EXPECT_THAT(error_of(run(program() + replay + Words{"--lr=0.5"}), 2), HasSubstr("--lr was 0.01"));
  EXPECT_THAT(error_of(run(program(2) + Words{"verify", "--replay", checkpoint(6)}), 2),
              HasSubstr("has no step 7 to compare with"));
  EXPECT_THAT(error_of(run(program() + Words{"verify", "--replay", fixture("tied")}), 2),
              HasSubstr("expected a run"));
}

TEST_F(Verify, AReplayFindsWhatTheRunMissed) {
  EXPECT_EQ(run_with_fault("flip 1 2", 2, train({"--zero=3"})).exit_code, 0);
  const Words replay = program() + Words{"verify", "--replay", out};
  EXPECT_THAT(error_of(run(replay), 1),
              AllOf(HasSubstr("differ in step 2"), HasSubstr("one of the two computed wrongly")));

  Json job = read_lines(out / "jobs.jsonl").at(0);
  job["processor"] = "an abacus";
  scratch.write("run/jobs.jsonl", job.dump() + "\n");
  EXPECT_THAT(error_of(run(replay), 1), HasSubstr("the run had the processor \"an abacus\""));
}

}  // namespace
}  // namespace lockstep::test
