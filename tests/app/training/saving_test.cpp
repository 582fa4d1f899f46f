// What a run saves and keeps unasked, its best step, and its length under a new recipe.
#include "io/checkpoint/manifest.hpp"
#include "tests/support/background.hpp"
#include "tests/support/planted.hpp"
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

using Saving = ResumableRun;

TEST_F(Saving, ByDefaultKeepsTwoAndTheLastStepSoThatAFinishedRunGoesOn) {
  succeed(1, train({"--steps=2"}));
  EXPECT_THAT(checkpoints(), ElementsAre("step-00000002"));
  succeed(1, train({"--allow-recipe-change", "--stop-after=3"}));
  succeed(1, train());
  EXPECT_THAT(checkpoints(), ElementsAre("step-00000003", "step-00000006"));
  succeed(1, {"train", "--config", config, "--out", scratch / "unbroken", "--save-every=never"});
  EXPECT_FALSE(exists(scratch / "unbroken/checkpoints"));
  EXPECT_EQ(logged_steps(out), logged_steps(scratch / "unbroken"));
  EXPECT_TRUE(exported_weights(out) == exported_weights(scratch / "unbroken"));
}

TEST_F(Saving, ByTheClockChangesNoBit) {
  const Outcome often = succeed(3, train({"--save-every=0.000001s", "--stop-after=4"}));
  EXPECT_THAT(often.messages, HasSubstr("saved " + checkpoint(1).string()));
  EXPECT_THAT(checkpoints(), ElementsAre("step-00000003", "step-00000004"));
  succeed(2, train({"--save-every=1h", "--keep=all"}));
  EXPECT_THAT(checkpoints(), ElementsAre("step-00000003", "step-00000004", "step-00000006"));
  expect_unbroken_result();
  EXPECT_THAT(error_of(run(program() + train({"--save-every=5x"})), 2),
              HasSubstr("a duration such as 30m, or never"));
}

TEST_F(Saving, StepsThatWereAskedForStayUntilKeepIsGiven) {
  succeed(1, train({"--save-every=1", "--stop-after=3"}));
  succeed(1, train({"--save-every=0.000001s", "--steps=7", "--allow-recipe-change"}));
  EXPECT_THAT(checkpoints(), ElementsAre("step-00000001", "step-00000002", "step-00000003",
                                         "step-00000006", "step-00000007"));
  succeed(1, train({"--keep=2", "--steps=8", "--allow-recipe-change"}));
  EXPECT_THAT(checkpoints(), ElementsAre("step-00000007", "step-00000008"));
}

/// By the loss, steps get better and then worse, since the rate rises until it does harm.
class SavingTheBest : public ResumableRun {
 protected:
  /// Up to step 10, best first.
  std::vector<Json> ranked_steps() const {
    std::vector<Json> lines = read_lines(out / "eval.jsonl");
    lines.resize(10);
    std::ranges::stable_sort(lines, {}, [](const Json& line) { return line["loss"]; });
    return lines;
  }
  void flip_a_weight(int step) const {
    flip_byte(checkpoint(step) / "shard-00000.h5",
              Manifest::read(checkpoint(step)).shards[0].header_bytes);
  }
  void expect_model_of(const Json& line, const Outcome& outcome) const {
    EXPECT_EQ(outcome.exit_code, 0) << outcome.messages;
    EXPECT_THAT(outcome.messages, HasSubstr("still whole, step " + line["step"].dump() + " has"));
    EXPECT_EQ(read_json_object(out / "best.json")["step"], line["step"]);
    EXPECT_TRUE(exists(checkpoint(line["step"])));
    const Words held_out{"--data", fixture("long-rows.jsonl")};
    EXPECT_EQ(
        succeed(1, Words{"eval", "--model", out / "model"} + held_out).results().at(0)["loss"],
        line["loss"]);
  }

  Words recipe{
      "--steps=12",       "--lr=0.5",       "--warmup-steps=100", "--eval-every=1",
      "--keep-best=loss", "--save-every=1", "--eval-data",        fixture("long-rows.jsonl")};
};

TEST_F(SavingTheBest, ThatIsDamagedGivesWayToTheBestWholeOne) {
  succeed(1, train(recipe) + Words{"--stop-after=10"});
  const std::vector<Json> ranked = ranked_steps();
  flip_a_weight(ranked[0]["step"]);
  flip_byte(checkpoint(ranked[1]["step"]) / manifest_name, 100);
  expect_model_of(ranked[2], run(program(2) + train(recipe) + Words{"--keep=1"}));
  const auto set_aside = [&](const Json& line) {
    return "damaged-" + checkpoint(line["step"]).filename().string();
  };
  EXPECT_THAT(checkpoints(), testing::UnorderedElementsAre(
                                 set_aside(ranked[0]), set_aside(ranked[1]),
                                 checkpoint(ranked[2]["step"]).filename(), "step-00000012"));
}

TEST_F(SavingTheBest, ThatIsDamagedDuringTheRunStillLeavesAModel) {
  Background job(1, train(recipe),
                 planted("wait 0 12") + Words{"PLANTED_GATE=" + (scratch / "gate").string()});
  ASSERT_TRUE(job.await_steps(11));
  const std::vector<Json> ranked = ranked_steps();
  flip_a_weight(ranked[0]["step"]);
  scratch.write("gate", "");
  expect_model_of(ranked[1], job.finish());
}

class Epochs : public ResumableRun {
 protected:
  /// The examples of all steps after `step`.
  Index examples_after(Index step) const {
    Index count = 0;
    for (const Json& line : logged_steps(out)) {
      if (line["step"] > step) count += line["examples"].get<Index>();
    }
    return count;
  }
};

// The data has 23 rows, and the other 3.
TEST_F(Epochs, OnOtherDataArePassesOverThatData) {
  succeed(1, train({"--epochs=1"}));
  const Words other{"--data",           fixture("long-rows.jsonl"), "--epochs=2",
                    "--global-batch=2", "--warmup-ratio=0.3",       "--lr-schedule=linear"};
  succeed(2, train(other) + Words{"--allow-recipe-change", "--stop-after=6"});
  succeed(1, train(other) + Words{"--stop-after=7"});
  succeed(1, train(other));
  EXPECT_EQ(examples_after(5), 2 * 3);
  EXPECT_THAT(read_bytes(out / "recipe.yaml"),
              AllOf(HasSubstr("\nsteps: 9\n"), HasSubstr("warmup-steps: 3\n")));
  EXPECT_DOUBLE_EQ(logged_steps(out).back()["lr"], 0.01 / 6);
  succeed(1, {"verify", "--replay", out});

  remove_all(out / "checkpoints");
  EXPECT_THAT(succeed(1, train(other)).messages, HasSubstr("is finished"));
}

TEST_F(Epochs, AfterAChangeOfTheBatchSizeStillCoverEachRowOnceAPass) {
  succeed(1, train({"--epochs=2", "--stop-after=3"}));
  const Words larger{"--epochs=2", "--global-batch=7"};
  succeed(1, train(larger) + Words{"--allow-recipe-change", "--stop-after=4"});
  succeed(1, train(larger));
  EXPECT_EQ(examples_after(0), 2 * 23);

  const Words more{"--global-batch=20", "--allow-recipe-change"};
  EXPECT_THAT(error_of(run(program() + train(more) + Words{"--epochs=1"}), 2),
              HasSubstr("--epochs: expected at least the 2.000 passes"));
  succeed(1, train(more) + Words{"--epochs=3"});
  EXPECT_EQ(examples_after(0), 3 * 23);
}

}  // namespace
}  // namespace lockstep::test
