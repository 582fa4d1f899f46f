// When a run evaluates, saves and gives up, and which step it exports.
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

using RunControl = ResumableRun;

std::vector<Json> column_of(const std::vector<Json>& lines, const char* name) {
  std::vector<Json> values;
  values.reserve(lines.size());
  for (const Json& line : lines) values.push_back(line.at(name));
  return values;
}

// 23 rows make an epoch of 5 steps.
TEST_F(RunControl, EvaluatesAndSavesAtTheEndOfEachEpoch) {
  succeed(
      1, train({"--epochs=2.4", "--eval-every=epoch", "--save-every=epoch", "--warmup-ratio=0.3"}));
  EXPECT_THAT(column_of(read_lines(out / "eval.jsonl"), "step"), ElementsAre(5, 10, 12));
  EXPECT_THAT(checkpoints(), ElementsAre("step-00000005", "step-00000010", "step-00000012"));
  EXPECT_THAT(read_bytes(out / "recipe.yaml"), HasSubstr("warmup-steps: 4\n"));
}

TEST_F(RunControl, KeepsAndExportsTheBestStepAcrossResumes) {
  // The rate rises until it does harm.
  const Words recipe{
      "--steps=12",       "--lr=0.5", "--warmup-steps=100", "--eval-every=1",
      "--keep-best=loss", "--keep=1", "--eval-data",        fixture("long-rows.jsonl")};
  succeed(1, train(recipe) + Words{"--stop-after=1"});
  succeed(2,
          train(recipe) + Words{"--stop-after=10", "--save-every=2", "--offload-optimizer=host"});
  succeed(1, train(recipe) + Words{"--save-every=1"});
  expect_unbroken_result(recipe);

  const std::vector<Json> losses = column_of(read_lines(out / "eval.jsonl"), "loss");
  const auto lowest = std::ranges::min_element(losses);
  const int best = static_cast<int>(lowest - losses.begin()) + 1;
  ASSERT_TRUE(best > 1 && best < 9) << Json(losses);
  EXPECT_EQ(read_json_object(out / "best.json"), (Json{{"step", best}, {"loss", *lowest}}));
  EXPECT_THAT(checkpoints(), ElementsAre(checkpoint(best).filename(), "step-00000012"));
  const Outcome exported =
      succeed(1, {"eval", "--model", out / "model", "--data", fixture("long-rows.jsonl")});
  EXPECT_EQ(exported.results().at(0)["loss"], *lowest);
}

TEST_F(RunControl, RefusesAMetricThatTheRunDoesNotEvaluate) {
  EXPECT_THAT(error_of(run(program() + train({"--keep-best=f1"})), 2),
              HasSubstr("a metric that this run evaluates (loss), found f1"));
  EXPECT_FALSE(exists(out));
}

TEST_F(RunControl, ABadIdThatTurnsUpLateCostsNoStep) {
  std::vector<std::uint16_t> tokens(1 << 22, 7);
  tokens[8000] = 500;
  const Path file = scratch.write(
      "tokens.npy", {reinterpret_cast<const char*>(tokens.data()), 2 * tokens.size()});
  const Words recipe{
      "--data",        file, "--seq-len=512", "--shuffle=false", "--offload-optimizer=host",
      "--eval-every=6"};
  EXPECT_THAT(error_of(run(program(2) + train(recipe)), 2), HasSubstr("tokens.npy"));
  EXPECT_EQ(logged_steps(out).size(), 3U);
  EXPECT_THAT(checkpoints(), ElementsAre("step-00000003"));
}

TEST_F(RunControl, TheLossScaleGoesOnAcrossAResume) {
  const Words recipe{"--precision=fp16", "--steps=10", "--loss-scale=16777216",
                     "--loss-scale-window=2"};
  succeed(1, train(recipe) + Words{"--stop-after=1"});
  succeed(2, train(recipe) + Words{"--stop-after=5", "--offload-optimizer=host"});
  succeed(1, train(recipe));
  expect_unbroken_result(recipe);
  const std::vector<Json> steps = logged_steps(out);
  EXPECT_THAT(column_of(steps, "skipped"),
              AllOf(testing::Contains(true), testing::Contains(false)));
  EXPECT_TRUE(steps.at(0)["grad_norm"].is_null());
  EXPECT_EQ(steps.at(1)["loss_scale"], 0x1p24);
  EXPECT_EQ(steps.at(2)["loss_scale"], 0x1p23);
}

TEST_F(RunControl, ACollapsingLossScaleEndsTheRun) {
  const Path model = scratch.copy_model("tied", {{"initializer_range", 1e5}});
  const Outcome outcome =
      run(program(2) + train({"--model", model, "--init=random", "--precision=fp16",
                              "--eval-every=6", "--loss-scale=8", "--loss-scale-hysteresis=1"}));
  EXPECT_THAT(error_of(outcome, 3), AllOf(HasSubstr("step 4"), HasSubstr("its floor of 1")));
  const std::vector<Json> steps = logged_steps(out);
  EXPECT_THAT(column_of(steps, "loss_scale"), ElementsAre(8, 4, 2));
  EXPECT_THAT(column_of(steps, "skipped"), testing::Each(true));
  EXPECT_FALSE(exists(out / "model"));
}

}  // namespace
}  // namespace lockstep::test
