// What steps without an update do to the schedule.
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

class SkippedSteps : public ResumableRun {
 protected:
  /// The first steps overflow, step 14 has no target, and the gradient of step 18 is a spike.
  Words with_every_kind_of_skip() const {
    std::string rows;
    for (int step = 1; step <= 20; ++step) {
      std::vector<int> ids(48);
      for (int at = 0; at < 48; ++at) ids[at] = 4 + (step * 48 + at) * 7 % 389;
      std::vector<int> labels = ids;
      if (step == 14 || step == 18) std::ranges::fill(labels, -100);
      if (step == 18) labels[1] = ids[1];
      rows += Json{{"input_ids", ids}, {"labels", labels}}.dump() + "\n";
    }
    return {"--data",
            scratch.write("rows.jsonl", rows),
            "--global-batch=1",
            "--shuffle=false",
            "--steps=20",
            "--warmup-steps=100",
            "--eval-every=20",
            "--skip-spikes=2",
            "--precision=fp16",
            "--loss-scale-hysteresis=1",
            "--loss-scale=2097152"};
  }
};

TEST_F(SkippedSteps, HoldTheScheduleBackAlsoAcrossResumes) {
  const Words recipe = with_every_kind_of_skip();
  succeed(1, train(recipe + Words{"--stop-after=14"}));
  succeed(2, train(recipe + Words{"--stop-after=18", "--offload-optimizer=host"}));
  succeed(1, train(recipe));
  expect_unbroken_result(recipe);

  const std::vector<Json> steps = logged_steps(out);
  EXPECT_EQ(steps.at(0)["skipped"], true);
  EXPECT_EQ(steps.at(13)["targets"], 0);
  EXPECT_EQ(steps.at(17)["skipped"], true);
  int updates = 0;
  for (const Json& step : steps) {
    EXPECT_DOUBLE_EQ(step["lr"], 0.01 * updates / 100) << step;
    if (step["targets"] != 0 && step["skipped"] == false) ++updates;
  }
  EXPECT_GT(updates, 10);
}

TEST_F(SkippedSteps, UseUpTheirPlaceIfTheScheduleCountsSteps) {
  const std::vector<Json> steps =
      succeed(1, train(with_every_kind_of_skip() + Words{"--schedule-counts=steps"})).results();
  EXPECT_EQ(steps.at(0)["skipped"], true);
  EXPECT_DOUBLE_EQ(steps.at(19)["lr"], 0.01 * 19 / 100);
}

TEST_F(SkippedSteps, AllAtAStaticScaleAreNoSuccess) {
  const Words recipe{"--precision=fp16", "--loss-scaling=static", "--loss-scale=1e15"};
  EXPECT_THAT(error_of(run(program() + train(recipe)), 3), HasSubstr("give a lower --loss-scale"));
  EXPECT_FALSE(exists(out / "model"));
}

}  // namespace
}  // namespace lockstep::test
