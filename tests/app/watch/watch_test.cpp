// What a run tells of itself: measurements, warnings, the trace and the bar.
#include <set>

#include "tests/support/planted.hpp"
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

class Watch : public ResumableRun {
 protected:
  /// The same easy row for 29 steps, then one that nothing predicts, and the easy one again.
  Words with_a_spike() const {
    std::string rows;
    for (int line = 1; line <= 34; ++line) {
      const Json ids = line == 30 ? Json{9, 200, 7, 150, 3, 99} : Json{5, 6, 5, 6, 5, 6};
      rows += Json{{"input_ids", ids}}.dump() + "\n";
    }
    return {"--data",          scratch.write("spike.jsonl", rows),
            "--shuffle=false", "--global-batch=1",
            "--steps=34",      "--eval-every=100",
            "--lr=0.03"};
  }

  Words event_kinds(Index step) const {
    Words kinds;
    for (const Json& event : read_lines(out / "events.jsonl")) {
      if (event["step"] == step) kinds.push_back(event["kind"]);
    }
    return kinds;
  }
};

TEST_F(Watch, EachStepAccountsForItsTimeAndMemory) {
  const Outcome outcome =
      succeed(2, train({"--zero=3", "--offload-optimizer=disk", "--offload-params=host",
                        "--peak-tflops=0.001", "--check-every=2"}));
  const Json arenas = read_json_object(out / "resources.json")["arenas"];
  std::map<std::string, double> totals;
  for (const Json& step : read_lines(out / "metrics.jsonl")) {
    for (const auto& [name, seconds] : step["time"].items()) {
      EXPECT_GE(seconds, 0) << name;
      totals[name] += seconds.get<double>();
    }
    EXPECT_NEAR(step["tokens_per_second"].get<double>(),
                step["tokens"].get<double>() / step["seconds"].get<double>(), 0.01);
    EXPECT_GT(step["mfu"], 0);
    EXPECT_EQ(step["memory"]["device"], arenas["device"]["total"]);
    EXPECT_EQ(step["memory"]["disk"], arenas["disk"]["total"]);
    EXPECT_GT(step["memory"]["host"], arenas["host"]["total"]);
  }
  for (const char* name : {"compute", "collectives", "disk", "data", "evaluation", "checks"}) {
    EXPECT_GT(totals[name], 0) << name;
  }
  EXPECT_THAT(outcome.messages,
              AllOf(HasSubstr("6 steps in "), HasSubstr("peak of 0.002 TFLOP/s"),
                    HasSubstr("the bottleneck is "), testing::Not(HasSubstr("\r"))));
  EXPECT_EQ(read_lines(out / "jobs.jsonl").at(0)["layout"]["offload_optimizer"], "disk");
}

TEST_F(Watch, TheTraceAndKokkosToolsSeeEachPhase) {
  const Outcome outcome = run_with_fault(
      "tell 0 0", 2, train({"--zero=3", "--offload-optimizer=host", "--trace=2", "--steps=3"}));
  for (const char* region : {"step", "forward", "loss", "backward", "update", "evaluation"}) {
    EXPECT_THAT(outcome.messages, HasSubstr(std::string("region ") + region + "\n"));
  }
  std::multiset<std::string> seen;
  const Json trace = read_json_object(out / "trace.json");
  for (const Json& event : trace["traceEvents"]) {
    if (event["pid"] == 2 && event["ph"] == "X") seen.insert(event["name"].get<std::string>());
  }
  EXPECT_EQ(seen.count("step"), 2U);
  for (const char* name : {"backward", "copy", "update", "the gather of weights"}) {
    EXPECT_GT(seen.count(name), 0U) << name;
  }
}

TEST_F(Watch, ATerminalGetsABar) {
  for (const int ranks : {1, 2}) {
    remove_all(out);
    std::string line;
    for (const std::string& word : program(ranks) + train({"--save-every=3"})) line += word + " ";
    const Outcome outcome = run({"env", "TERM=xterm", "script", "-qec", line, "/dev/null"});
    for (const char* text : {"\rloading weights [", "\rstep [#####.....] 3/6, loss ",
                             " tokens/s, 0:", "; saving", "\rwriting the model ["}) {
      EXPECT_THAT(outcome.output, HasSubstr(text)) << ranks;
    }
  }
}

TEST_F(Watch, SpikesAreReported) {
  const Outcome outcome = succeed(1, train(with_a_spike()));
  EXPECT_THAT(outcome.messages, HasSubstr("warning: step 30: the loss spikes to "));
  EXPECT_THAT(event_kinds(30), ElementsAre("loss_spike", "gradient_spike"));
  EXPECT_EQ(read_lines(out / "events.jsonl").size(), 2U);
}

TEST_F(Watch, SkippedSpikesResumeExactlyOnAnyLayout) {
  const Words recipe = with_a_spike() + Words{"--skip-spikes=4"};
  succeed(2, train(recipe + Words{"--stop-after=28", "--zero=3"}));
  succeed(3, train(recipe + Words{"--zero=2", "--offload-optimizer=host"}));
  const std::vector<Json> steps = logged_steps(out);
  for (std::size_t i = 1; i < steps.size(); ++i) {
    EXPECT_EQ(steps[i]["skipped"], i == 29);
    EXPECT_EQ(steps[i]["digest"] == steps[i - 1]["digest"], i == 29);
  }
  expect_unbroken_result(recipe);
  EXPECT_EQ(read_bytes(out / "events.jsonl"), read_bytes(scratch / "unbroken/events.jsonl"));
  EXPECT_THAT(error_of(run(program() + train({"--skip-spikes=0.5"})), 2), HasSubstr("above 1"));
}

TEST_F(Watch, AHopelessStartAndACollapsingScaleAreReported) {
  const Path wild = scratch.copy_model("tied", {{"initializer_range", 3}});
  succeed(1, train({"--model", wild, "--init=random", "--steps=1"}));
  EXPECT_THAT(event_kinds(1), ElementsAre("first_loss"));

  remove_all(out);
  const Outcome outcome =
      run(program() + train({"--precision=fp16", "--loss-scale=512", "--loss-scale-hysteresis=1",
                             "--lr=1e4", "--warmup-steps=0", "--steps=20", "--eval-every=100"}));
  EXPECT_THAT(error_of(outcome, 3),
              AllOf(HasSubstr("at its floor of 1"), HasSubstr("micro-batch 1")));
  EXPECT_THAT(outcome.messages, AllOf(HasSubstr("step 4: the loss scale has fallen to 64,"),
                                      testing::Not(HasSubstr("fallen to 128"))));
}

}  // namespace
}  // namespace lockstep::test
