// Each planted fault must be found, and named.
#include "io/system/host.hpp"
#include "io/text/text.hpp"
#include "tests/support/planted.hpp"
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

class Faults : public ResumableRun {
 protected:
  static std::string on_this_host(const std::string& ranks) { return ranks + " on " + host_name(); }
};

TEST_F(Faults, AFlippedBitInOneReplicaStopsTheRunAtThatStep) {
  const std::string error =
      error_of(run_with_fault("flip 1 3", 3, train({"--zero=0", "--save-every=1"})), 1);
  EXPECT_THAT(error, AllOf(HasSubstr("step 3: the weight model.layers.0."),
                           HasSubstr(on_this_host("differs on rank 1") + " from the 2 ranks")));
  EXPECT_EQ(read_lines(out / "events.jsonl").at(0)["kind"], "hardware");
  EXPECT_EQ(logged_steps(out).size(), 2U);
  succeed(2, train());
  expect_unbroken_result();
}

TEST_F(Faults, AFlippedBitInAGatheredCopyIsFoundAtTheInterval) {
  const Words layout{"--zero=1", "--precision=bf16", "--check-every=2"};
  EXPECT_THAT(error_of(run_with_fault("flip 1 4", 2, train(layout)), 1),
              AllOf(HasSubstr("step 4: the weight model.layers.0."),
                    HasSubstr(on_this_host("between ranks 0, 1") + ", with no majority")));
}

TEST_F(Faults, AFlippedBitInTheOnlyCopyIsFoundByItsDigest) {
  EXPECT_THAT(error_of(run_with_fault("flip 1 2", 2, train({"--zero=3", "--check-every=1"})), 1),
              HasSubstr(on_this_host(
                  "step 2: master weights have changed since the last update, on rank 1")));
  remove_all(out);
  const Words lora{"--lora-rank=2", "--precision=bf16", "--check-every=4"};
  EXPECT_THAT(
      error_of(run_with_fault("flip 0 1", 1, train(lora)), 1),
      testing::ContainsRegex("step 4: the weight .*layers.0.* has changed since it was loaded"));
}

TEST_F(Faults, ASpotCheckFindsAProcessorThatRoundsWrongly) {
  const Words layout{"--zero=3", "--spot-check-every=3"};
  EXPECT_THAT(error_of(run_with_fault("miscalculate 2 2", 3, train(layout)), 1),
              AllOf(HasSubstr("step 3: in a spot check, the output of"),
                    HasSubstr(on_this_host("differs on rank 2"))));
  remove_all(out);
  // Here the fault sets in between the first try's two passes.
  EXPECT_THAT(error_of(run_with_fault("miscalculate 0 0", 1, train({"--spot-check-every=1"})), 1),
              HasSubstr("differs between two tries"));
}

TEST_F(Faults, ASpotCheckFindsSuchAProcessorAmongRowRanks) {
  const Words layout{"--chunk-tokens=2", "--row-ranks=2", "--zero=3", "--spot-check-every=3"};
  EXPECT_THAT(error_of(run_with_fault("miscalculate 1 2", 2, train(layout)), 1),
              AllOf(HasSubstr("step 3: in a spot check, the output of"),
                    HasSubstr(on_this_host("two tries on ranks 0, 1"))));
}

TEST_F(Faults, ChecksChangeNoBitAndRaiseNoFalseAlarm) {
  const Words checks{"--check-every=1", "--spot-check-every=2", "--stress-seed=3",
                     "--trace=3",       "--save-every=2",       "--precision=bf16"};
  for (const Words& layout :
       {Words{"--zero=1", "--shard-size=2", "--offload-params=disk"},
        Words{"--zero=3", "--shard-size=2", "--offload-optimizer=host", "--recompute=full"}}) {
    remove_all(out);
    succeed(4, train(checks + layout));
    expect_unbroken_result({"--precision=bf16"});
  }
  remove_all(out);
  const Words lora = checks + Words{"--lora-rank=2", "--zero=3"};
  succeed(3, train(lora + Words{"--stop-after=2"}));
  succeed(2, train(lora + Words{"--offload-params=disk"}));
  EXPECT_THAT(error_of(run(program() + train(checks + Words{"--allow-mixed-processors=true"})), 2),
              HasSubstr("processors of one kind"));
}

TEST_F(Faults, ANanFromOneRowIsTracedToItAndTheStepBeforeIsSaved) {
  // The padding token's embedding is zero, and so is this epsilon in fp32: the norm gives 0 / 0.
  const Path model = scratch.copy_model("untied", {{"pad_token_id", 333}, {"rms_norm_eps", 1e-60}});
  std::string rows;
  for (int line = 1; line <= 24; ++line) {
    rows += Json{{"input_ids", {line, 30, line == 22 ? 333 : 31, 32}}}.dump() + "\n";
  }
  const std::string data = scratch.write("rows \x1b[2J.jsonl", rows);
  const std::string shown = printable(data);
  const Words recipe{
      "train",           "--model",          model,          "--data", data, "--shuffle=false",
      "--micro-batch=2", "--global-batch=8", "--init=random"};
  const std::string error =
      error_of(run(program(2) + recipe +
                   Words{"--out", out, "--zero=3", "--offload-optimizer=host", "--keep=1"}),
               3);
  EXPECT_THAT(error, AllOf(HasSubstr("step 3: the loss is not finite"),
                           HasSubstr("in the output of model.layers.0, for"),
                           HasSubstr("for micro-batch 3 of 4 (" + shown + " line 21, " + shown +
                                     " line 22); the first row to give one alone is " + shown +
                                     " line 22. Step 2 is saved")));
  EXPECT_THAT(checkpoints(), ElementsAre("step-00000002"));
  EXPECT_EQ(succeed(1, {"inspect", out}).results().at(0)["digest"],
            logged_steps(out).at(1)["digest"]);
  EXPECT_EQ(read_lines(out / "events.jsonl").at(0)["kind"], "diverged");
  EXPECT_EQ(error_of(run(program() + recipe + Words{"--out", out}), 3), error);
  remove_all(out);
  const Words shared{"--out", out, "--chunk-tokens=3", "--row-ranks=2"};
  EXPECT_EQ(error_of(run(program(4) + recipe + shared), 3), error);
}

TEST_F(Faults, AnOverflowInTheBackwardPassIsTracedToo) {
  const Words changes{"--precision=fp16", "--loss-scale=1e9", "--loss-scale-floor=1e9",
                      "--loss-scale-hysteresis=1", "--shuffle=false"};
  EXPECT_THAT(error_of(run(program() + train(changes)), 3),
              AllOf(HasSubstr("The first bad value is in the gradient of model."),
                    testing::EndsWith("rows.jsonl line 1)")));
}

TEST_F(Faults, TheStateBeforeADivergenceReplacesNoCheckpoint) {
  succeed(1, train({"--stop-after=2"}));
  const Words reckless{"--allow-recipe-change", "--lr=1e38", "--keep=1", "--eval-every=100"};
  EXPECT_THAT(error_of(run(program() + train(reckless)), 3), HasSubstr("Step 3 is saved"));
  EXPECT_THAT(checkpoints(), ElementsAre("step-00000002", "step-00000003"));
}

TEST_F(Faults, ASlowRankIsNamed) {
  const Outcome outcome = run_with_fault(
      "slow 1 0", 2, train({"--steps=3", "--global-batch=8", "--zero=0", "--wave=4"}));
  EXPECT_THAT(outcome.messages,
              HasSubstr(on_this_host("the bottleneck is waiting for rank 1") + ", which takes"));
  EXPECT_EQ(read_lines(out / "metrics.jsonl").at(1)["slowest"], 1);
}

}  // namespace
}  // namespace lockstep::test
