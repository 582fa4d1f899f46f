// Runs that release 0.1.0 stopped after step 5. The fixtures are never made again.
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

class EarlierRuns : public ResumableRun {
 protected:
  /// Gives the command that began the run three more times, and compares the steps with those that
  /// its own release went on to take. Another processor rounds differently, hence the `tolerance`.
  void expect_to_go_on(const std::string& name, const Words& recipe, double tolerance) {
    copy(runs / name, out, std::filesystem::copy_options::recursive);
    const Words command =
        Words{"train",     "--model",     runs / "model",         "--out",           out,
              "--lr=0.05", "--threads=1", "--lr-schedule=linear", "--global-batch=2"} +
        recipe;
    succeed(1, command + Words{"--stop-after=6"});
    succeed(2, command + Words{"--stop-after=8"});
    succeed(1, command);
    EXPECT_TRUE(exists(out / "model"));
    EXPECT_EQ(checkpoints().size(), 3U);
    EXPECT_TRUE(exists(checkpoint(5))) << "its release kept all checkpoints";

    const std::vector<Json> unbroken = read_lines(runs / (name + ".jsonl"));
    const std::vector<Json> steps = logged_steps(out);
    ASSERT_EQ(steps.size(), unbroken.size());
    for (std::size_t i = 0; i < steps.size(); ++i) {
      EXPECT_NEAR(steps[i]["loss"].get<double>() / unbroken[i]["loss"].get<double>(), 1, tolerance);
      EXPECT_DOUBLE_EQ(steps[i]["lr"], unbroken[i]["lr"]);
      for (const char* exact : {"targets", "skipped", "loss_scale"}) {
        EXPECT_EQ(field_of(steps[i], exact), field_of(unbroken[i], exact)) << exact;
      }
    }
  }

  Path runs = fixture("runs-v1");
  Path rows = fixture("checkpoint-v1/rows.jsonl");
};

TEST_F(EarlierRuns, InFp16StillCountSkippedStepsInTheirSchedule) {
  expect_to_go_on("fp16",
                  {"--data", rows, "--steps=10", "--precision=fp16", "--loss-scale=1048576",
                   "--loss-scale-hysteresis=1", "--loss-scale-window=2"},
                  0x1p-11);
}

TEST_F(EarlierRuns, WithLoraTrainTheSameTensors) {
  expect_to_go_on("lora",
                  {"--data", rows, "--steps=10", "--lora-rank=2", "--lora-targets=q_proj,v_proj"},
                  1e-5);
}

// It had changed to this data after step 2.
TEST_F(EarlierRuns, OnATokenFileStillCountEpochsFromTheirFirstStep) {
  expect_to_go_on("tokens", {"--data", runs / "tokens.bin", "--seq-len=8", "--epochs=2"}, 1e-5);
}

}  // namespace
}  // namespace lockstep::test
