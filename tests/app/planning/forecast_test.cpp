// The step time that `plan` predicts, as users meet it. No test here depends on a measured value.
#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

class PlannedStep : public testing::Test {
 protected:
  Json plan(const Words& options) const {
    return succeed(1, Words{"plan", "--json"} + model + options).results().at(0);
  }

  Scratch scratch;
  Words model{"--model", fixture("tied"), "--init=random", "--threads=1"};
  Words rates{"--compute-rate=0.01", "--memory-rate=10"};
};

TEST_F(PlannedStep, SaysWhereEachRateComesFromAndLeavesNothing) {
  const Path parent = scratch / "scratch";
  create_directory(parent);
  const Words layout{"--ranks=2", "--ranks-per-node=1", "--offload-optimizer=disk", "--offload-dir",
                     parent / "new"};
  const Json step = plan(layout + Words{"--seq-len=32", "--memory-rate=12"}).at("step");
  const Json& used = step.at("rates");
  EXPECT_EQ(used.at("memory_rate"), (Json{{"value", 12}, {"source", "given"}}));
  EXPECT_EQ(used.at("copy_rate"), (Json{{"value", 3}, {"source", "derived"}}));
  EXPECT_EQ(used.at("compute_rate").at("source"), "measured");
  EXPECT_EQ(used.at("disk_rate").at("source"), "measured");
  EXPECT_EQ(used.at("link_rate").at("source"), "assumed");
  EXPECT_TRUE(is_empty(parent));

  double sum = 0;
  for (const Json& seconds : step.at("parts")) sum += seconds.get<double>();
  EXPECT_DOUBLE_EQ(step.at("seconds"), sum);

  const Json on_gpu = plan({"--device=cuda"}).at("step").at("rates");
  EXPECT_EQ(on_gpu.at("compute_rate").at("source"), "assumed");
  EXPECT_FALSE(on_gpu.contains("disk_rate"));
}

TEST_F(PlannedStep, NamesItsLargestPart) {
  const Words slow_disk{"--offload-optimizer=disk", "--disk-rate=0.00001"};
  EXPECT_EQ(plan(rates)["step"]["largest_part"], "compute");
  EXPECT_THAT(succeed(1, Words{"plan"} + model + rates + slow_disk).output,
              AllOf(HasSubstr("the largest part is disk"), HasSubstr("1e-05 GB/s (given)")));
}

TEST_F(PlannedStep, WaitsForTheRankWithTheLongestRows) {
  const auto compute = [&](int ranks, const std::vector<int>& lengths) {
    std::string rows;
    for (const int length : lengths) {
      rows += Json{{"input_ids", std::vector(length, 7)}}.dump() + "\n";
    }
    const Scratch folder;
    const Words data{"--data", folder.write("rows.jsonl", rows), "--ranks", std::to_string(ranks)};
    return plan(rates + data)["step"]["parts"]["compute"].get<double>();
  };
  EXPECT_DOUBLE_EQ(compute(2, {4, 100}), compute(1, {100}));
  EXPECT_DOUBLE_EQ(compute(1, {4, 100}), compute(1, {100}) + compute(1, {4}));
}

TEST_F(PlannedStep, RatesGuideTrainAsTheyDoPlanAndStayOutOfTheRecipe) {
  const Words job{"--data", fixture("rows.jsonl"), "--steps=1", "--offload-optimizer=host"};
  std::vector<Json> waves;
  for (const std::string rate : {"--copy-rate=0.001", "--copy-rate=1000000"}) {
    const Path out = scratch / rate;
    const Words options = job + Words{rate, "--compute-rate=0.0001"};
    succeed(1, Words{"train", "--out", out} + model + options);
    const Json layout = read_json_object(out / "resources.json")["plan"]["layout"];
    EXPECT_EQ(layout, plan(options)["layout"]);
    waves.push_back(layout["wave"]);
    EXPECT_THAT(read_bytes(out / "recipe.yaml"), testing::Not(HasSubstr("rate")));
  }
  EXPECT_THAT(waves, ElementsAre(8, 1));
}

TEST_F(PlannedStep, ABadRateGetsOneError) {
  for (const std::string rate : {"0", "-1", "nan", "fast", "25G", "25e9", "1e-9"}) {
    EXPECT_THAT(error_of(run(program() + Words{"plan", "--link-rate=" + rate} + model), 2),
                AllOf(HasSubstr("--link-rate: expected"), HasSubstr("found '" + rate + "'")));
  }
  const Words train =
      Words{"train", "--data", fixture("rows.jsonl"), "--out", scratch / "run"} + model;
  EXPECT_THAT(error_of(run(program(2) + train + Words{"--compute-rate=400e12"}), 2),
              HasSubstr("--compute-rate: expected TFLOP/s"));
  const Words second{":", "-n", "1", LOCKSTEP_PROGRAM};
  EXPECT_THAT(error_of(run(Words{LOCKSTEP_MPIEXEC, "-n", "1", LOCKSTEP_PROGRAM} + train + second +
                           train + Words{"--disk-rate=1"}),
                       2),
              HasSubstr("the layout is not the same"));
}

TEST_F(PlannedStep, BoundsTheTermsOfAnIntegerSum) {
  // Every token may be the same, and the head shares the tied matrix's range.
  const Json limits = plan(rates + Words{"--seq-len=64", "--global-batch=32"}).at("limits");
  EXPECT_EQ(limits.at("micro_batches"), 32);
  EXPECT_EQ(limits.at("most_terms"), 2 * 32 * 64);
  EXPECT_NEAR(limits.at("term_limit"), 0x1p19 / (2 * 32 * 64), 0.001);
}

}  // namespace
}  // namespace lockstep::test
