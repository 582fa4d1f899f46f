// The commands under --micro-batch-tokens.
#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

TEST(TokenBatches, AMixtureResumesOnOtherRanksAndItsFilesKeepTheirLosses) {
  const Scratch scratch;
  const Words files{fixture("rows.jsonl"), fixture("long-rows.jsonl")};
  const Words recipe = Words{"--model",   fixture("tied"), "--seq-len=64",       "--global-batch=9",
                             "--steps=3", "--threads=1",   "--data-weights=3,1", "--data"} +
                       files + Words{"--eval-data"} + files;
  const auto train = [&](const char* out) {
    return Words{"train", "--out", scratch / out} + recipe;
  };
  const Words by_tokens{"--micro-batch-tokens=150"};
  succeed(1, train("whole") + by_tokens);
  succeed(1, train("run") + by_tokens + Words{"--stop-after=1"});
  EXPECT_THAT(error_of(run(program() + train("run")), 2),
              HasSubstr("--micro-batch-tokens was 150 and is not set"));
  const Words recorded{"--config", scratch / "run/recipe.yaml", "--threads=1"};
  succeed(2, Words{"train", "--out", scratch / "run", "--zero=3"} + recorded);
  EXPECT_EQ(logged_steps(scratch / "run"), logged_steps(scratch / "whole"));

  const Json evaluation = read_lines(scratch / "run/eval.jsonl").back();
  EXPECT_EQ(evaluation, read_lines(scratch / "whole/eval.jsonl").back());
  const Words alone{"eval", "--model", scratch / "run/model", "--seq-len=64", "--data", files[0]};
  EXPECT_EQ(succeed(1, alone + by_tokens).results().at(0), evaluation["files"]["rows.jsonl"]);
}

// The head scores at most 256 rows at once, and a limit in tokens can hold more.
TEST(TokenBatches, AClassifierScoresManyShortRows) {
  const Scratch scratch;
  std::string lines;
  for (int row = 0; row < 600; ++row) {
    const Json record{{"input_ids", std::vector<int>(2 + row % 3, 5 + row % 7)},
                      {"label", row % 2}};
    lines += record.dump() + "\n";
  }
  const Path rows = scratch.write("rows.jsonl", lines);
  const auto train = [&](const char* out, const char* cut) {
    const Outcome outcome =
        succeed(1, {"train", "--model", fixture("families/bert"), "--init=random",
                    "--task=classify", "--data", rows, "--eval-data", rows, "--global-batch=600",
                    "--steps=1", "--threads=1", "--out", scratch / out, cut});
    return std::pair(outcome.results().at(0), read_lines(scratch / out / "eval.jsonl").back());
  };
  const auto [step, evaluation] = train("tokens", "--micro-batch-tokens=1000");
  const auto [wanted_step, wanted_evaluation] = train("rows", "--micro-batch=100");
  EXPECT_NEAR(step["loss"].get<double>(), wanted_step["loss"].get<double>(), 1e-6);
  EXPECT_NEAR(step["grad_norm"].get<double>() / wanted_step["grad_norm"].get<double>(), 1, 1e-4);
  EXPECT_NEAR(evaluation["loss"].get<double>(), wanted_evaluation["loss"].get<double>(), 1e-6);
  EXPECT_EQ(evaluation["targets"], 600);
}

}  // namespace
}  // namespace lockstep::test
