#include "parallel/engine/adamw_rule.hpp"
#include "parallel/planning/planner.hpp"
#include "tests/support/baseline.hpp"

namespace lockstep::test {
namespace {

/// Llama 2 7B in bf16, in micro-batches of one row.
class Costs : public testing::Test {
 protected:
  static constexpr double tokens = 4096;
  static constexpr double width = 4096;
  static constexpr double in_last_products = 32 * width * 11008;
  static constexpr double in_products = 32 * 4 * width * width + 3 * in_last_products;
  static constexpr double in_head = 32000 * width;
  static constexpr double in_norms = 65 * width;
  static constexpr double parameters = in_products + 2 * in_head + in_norms;
  static constexpr double attention = 32 * 12 * width * tokens * (tokens + 1) / 2;

  static Resources machine(bool has_gpu, int ranks = 1, int ranks_per_node = 8) {
    Resources resources{.ranks = ranks, .has_gpu = has_gpu, .ranks_per_node = ranks_per_node};
    resources.rates = {{100e12, 1e12, 10e9, 100e9, 10e9, 1e9}};
    return resources;
  }
  Planner planner(const Resources& resources, Index micro_batches) const {
    return {
        {model, DType::bf16, {1, 4096, 4096}, adamw_optimization({})}, micro_batches, resources};
  }
  static void expect_close(double found, double wanted) { EXPECT_NEAR(found / wanted, 1, 1e-9); }

  Model model = build_model({{"model_type", "llama"},
                             {"hidden_size", 4096},
                             {"intermediate_size", 11008},
                             {"num_hidden_layers", 32},
                             {"num_attention_heads", 32},
                             {"vocab_size", 32000}});
};

TEST_F(Costs, OneRankTakesItsOperationsAndItsPassesOverMemory) {
  const StepTime time = planner(machine(true), 3).step_time({.recompute = Recompute::full});
  expect_close(time[Cost::compute],
               3 * (6 * in_products * tokens + attention + 6 * in_head * (tokens - 1)) / 100e12);
  expect_close(time[Cost::recomputation],
               3 * (2 * (in_products - in_last_products) * tokens + attention / 3) / 100e12);
  expect_close(time[Cost::integer_sums], 3 * 20 * (parameters - in_head) / 1e12);
  expect_close(time[Cost::update], 54 * parameters / 1e12);
  EXPECT_EQ(time[Cost::copies] + time[Cost::link] + time[Cost::disk] + time.idle, 0);
}

TEST_F(Costs, AStepOnASlowLinkLastsAsLongAsItsBytes) {
  for (const int node : {1, 8}) {
    Resources resources = machine(true, 16, node);
    resources.rates[Rate::link] = 1e6;
    // A ring leaves a node once for all its ranks, and each has a link of its own.
    const double seconds = (8 + 2) * parameters * 15 / 16 / node / 1e6;
    EXPECT_NEAR(planner(resources, 16).step_time({1, 16}).total() / seconds, 1, 0.001);
  }
}

TEST_F(Costs, AGpuHidesTheCopiesThatACpuMakesWithItsCores) {
  const Placement offloaded{.wave = 8, .homes = {.weights = Tier::host}};
  const auto hidden_share = [&](bool has_gpu) {
    const Planner on = planner(machine(has_gpu), 8);
    const Traffic moved = on.traffic(offloaded);
    const double seconds = static_cast<double>(moved.to_device + moved.from_device) / 10e9;
    return 1 - on.step_time(offloaded)[Cost::copies] / seconds;
  };
  EXPECT_GT(hidden_share(true), 0.9);
  EXPECT_NEAR(hidden_share(false), 0, 1e-9);
}

TEST_F(Costs, EveryHigherRateAndLongerWaveShortensTheStep) {
  for (const bool has_gpu : {false, true}) {
    const Resources usual = machine(has_gpu, 32, 8);
    Placement placement{3, 8, 1, Recompute::full, {Tier::disk, Tier::host}};
    const auto seconds = [&](const Resources& resources) {
      return planner(resources, 256).step_time(placement).total();
    };
    for (const Rate rate : all_rates) {
      Resources slower = usual;
      slower.rates[rate] = usual.rates[rate].value() / 100;
      EXPECT_GT(seconds(slower), seconds(usual)) << static_cast<int>(rate);
    }
    for (double before = seconds(usual); (placement.wave *= 2) <= 8;) {
      EXPECT_LT(seconds(usual), before);
      before = seconds(usual);
    }
  }
}

TEST_F(Costs, TheChoiceIsCloseToTheBestOfAllThatFit) {
  for (const Index gibibytes : {30, 80, 200}) {
    Resources resources = machine(true, 32, 8);
    resources.rates[Rate::link] = 0.5e9;
    resources.budgets[Tier::device] = gibibytes << 30;
    const Planner on = planner(resources, 128);
    const Plan chosen = on.choose({});
    ASSERT_TRUE(chosen.fits());
    const double seconds = on.step_time(chosen.placement).total();
    for (const int zero : {1, 2, 3}) {
      for (const int shards : {8, 16, 32}) {
        for (const Index wave : {1, 2, 4}) {
          for (const Recompute recompute :
               {Recompute::none, Recompute::selective, Recompute::full}) {
            const Placement other{zero, shards, wave, recompute};
            if (!on.assess(other).fits()) continue;
            EXPECT_LT(seconds, 1.1 * on.step_time(other).total()) << describe(other);
          }
        }
      }
    }
  }
}

TEST_F(Costs, ShardGroupsShrinkAmongThousandsOfRanksUnlessTheStageIsGiven) {
  const Planner on = planner(machine(true, 4096, 8), 4096);
  EXPECT_LT(on.choose({}).placement.shard_size, 4096);
  EXPECT_EQ(on.choose({.zero = 1}).placement.shard_size, 4096);
}

TEST_F(Costs, AWaveMayFillAGivenHostBudgetButOnlyHalfOfASharedOne) {
  Resources resources = machine(false, 2, 2);
  const LayoutRequest request{.zero = 3,
                              .recompute = Recompute::none,
                              .optimizer = Tier::device,
                              .weights = Tier::device,
                              .activations = Tier::device};
  resources.budgets[Tier::host] = planner(resources, 16).assess({3, 2, 8}).needs[Tier::host];
  EXPECT_EQ(planner(resources, 16).choose(request).placement.wave, 4);
  resources.host_budget_is_given = true;
  EXPECT_EQ(planner(resources, 16).choose(request).placement.wave, 8);
}

}  // namespace
}  // namespace lockstep::test
