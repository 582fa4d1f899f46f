#include "parallel/planning/planner.hpp"

#include "parallel/engine/adamw_rule.hpp"
#include "tests/support/baseline.hpp"

namespace lockstep::test {
namespace {

constexpr Index gibibyte = Index{1} << 30;

/// Llama 2 7B in bf16, with 64 rows of 4,096 tokens a step.
class SevenBillion : public testing::Test {
 protected:
  Planner on_gpus(int ranks, Index device_gibibytes, Index host_gibibytes) const {
    Resources resources{.ranks = ranks, .has_gpu = true};
    resources.budgets = {{device_gibibytes * gibibyte, host_gibibytes * gibibyte, {}}};
    return {{model, DType::bf16, {1, 4096}, adamw_optimization({})}, 64, resources};
  }

  Model model = build_model({{"model_type", "llama"},
                             {"hidden_size", 4096},
                             {"intermediate_size", 11008},
                             {"num_hidden_layers", 32},
                             {"num_attention_heads", 32},
                             {"vocab_size", 32000}});
  static constexpr double parameters = 6'738'415'616;
};

TEST_F(SevenBillion, CountsTheBytesPerParameterOfEachStage) {
  for (const auto& [zero, bytes] :
       {std::pair{1, 10 + 12.0 / 8}, {2, 2 + 20.0 / 8}, {3, 22.0 / 8}}) {
    const auto device = on_gpus(8, 80, 0).assess({zero, 8}).footprint[Tier::device];
    const Index state = device.at("weights") + device.at("gradients") + device.at("optimizer");
    EXPECT_NEAR(static_cast<double>(state) / parameters, bytes, 0.001);
  }
}

TEST_F(SevenBillion, TakesOnlyWhatItNeedsToFit) {
  EXPECT_THAT(describe(on_gpus(8, 140, 100).choose({}).placement),
              testing::StartsWith("--zero 1 --shard-size 8 --wave 1 --recompute none"));
  const Plan sharded = on_gpus(8, 40, 100).choose({});
  EXPECT_TRUE(sharded.fits() && sharded.placement.zero > 1 && !sharded.placement.homes.offloads());

  const Plan on_host = on_gpus(1, 80, 200).choose({.has_disk = true});
  EXPECT_TRUE(on_host.fits() && !on_host.placement.homes.uses(Tier::disk));
  EXPECT_EQ(on_host.placement.homes.optimizer, Tier::host);
  EXPECT_GT(on_host.placement.wave, 1);

  const Planner small = on_gpus(1, 24, 32);
  EXPECT_FALSE(small.choose({}).fits());
  const Plan on_disk = small.choose({.has_disk = true});
  EXPECT_EQ(on_disk.placement.homes.optimizer, Tier::disk);
  EXPECT_LE(on_disk.footprint.total(Tier::device), 24 * gibibyte);
  EXPECT_LE(on_disk.footprint.total(Tier::host), 32 * gibibyte);
}

TEST_F(SevenBillion, KeepsEveryRequestAndSuggestsTheSmallestChange) {
  const Planner planner = on_gpus(1, 80, 200);
  const LayoutRequest request{.zero = 3,
                              .wave = 1,
                              .recompute = Recompute::full,
                              .optimizer = Tier::device,
                              .weights = Tier::host};
  const Plan closest = planner.choose(request);
  EXPECT_EQ(closest.placement.homes.optimizer, Tier::device);
  EXPECT_EQ(closest.shortfall[Tier::device], closest.needs[Tier::device] - 80 * gibibyte);
  EXPECT_THAT(describe(planner.compromise(request).value().placement),
              HasSubstr("--zero 3 --shard-size 1 --wave 1 --recompute full --offload-optimizer "
                        "host --offload-params host"));
}

TEST(FourRanksPlan, ForetellsTheBytesThatAStepMoves) {
  const Scratch scratch;
  std::string rows;
  for (int row = 0; row < 20; ++row) rows += "{\"input_ids\": [1, 2, 3, 4, 5, 6, 7, 8]}\n";
  const Path data = scratch.write("rows.jsonl", rows);
  const Inputs inputs =
      read_inputs(scratch.copy_model("tied", {{"num_hidden_layers", 4}}),
                  {"--data", data, "--init=random", "--global-batch=20", "--steps=2"});
  const Planner planner(workload_of(inputs), 20, {.ranks = 4});
  const std::vector<Placement> stages = shardings();
  std::size_t turn = 0;
  for (const Homes& homes : all_homes()) {
    Placement placement = stages[++turn % stages.size()];
    placement.homes = homes;
    placement.wave = std::array{1, 2, 3, 5}[turn % 4];
    Session session(world(), inputs, {placement});
    // Two steps less one leave a step that follows another at once, as nearly all do.
    Traffic moved = session.engine().traffic();
    session.train(1, 1, nullptr);
    moved.add(session.engine().traffic(), -2);
    session.train(1, 2, nullptr);
    moved.add(session.engine().traffic());
    EXPECT_EQ(moved, planner.traffic(placement)) << describe(placement);
  }
}

}  // namespace
}  // namespace lockstep::test
