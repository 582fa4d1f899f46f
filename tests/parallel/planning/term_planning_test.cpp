// What a GPU's plan does with memory that is spare, and what its gradients then cost.
#include "parallel/engine/adamw_rule.hpp"
#include "parallel/planning/planner.hpp"
#include "tests/support/baseline.hpp"

namespace lockstep::test {
namespace {

/// Qwen2.5 0.5B's widths in four blocks, with 64 micro-batches of 2,048 tokens a step.
class PlannedTerms : public testing::Test {
 protected:
  static constexpr Index in_head = Index{151936} * 896;

  Planner planner(std::optional<Index> device_bytes = {}, BackEnd back_end = BackEnd::gpu) const {
    Resources resources{.threads = 16, .has_gpu = back_end == BackEnd::gpu};
    resources.budgets[Tier::device] = device_bytes;
    return {{model, DType::bf16, {2, 2048, 1024}, adamw_optimization({}), back_end}, 64, resources};
  }
  static Index held_bytes(const Plan& plan) {
    const auto& purposes = plan.footprint[Tier::device];
    return purposes.contains("gradient terms") ? purposes.at("gradient terms") : 0;
  }
  double parameters() const { return static_cast<double>(model.parameter_count()); }

  Model model = build_model({{"model_type", "qwen2"},
                             {"hidden_size", 896},
                             {"intermediate_size", 4864},
                             {"num_hidden_layers", 4},
                             {"num_attention_heads", 14},
                             {"num_key_value_heads", 2},
                             {"tie_word_embeddings", true},
                             {"vocab_size", 151936}});
};

TEST_F(PlannedTerms, CostTheirOwnBytesAndAShareOfTheSums) {
  // A wave of 17 makes passes of 9 and 8, and the step's last wave, of 13, makes two as well.
  for (const auto& [wave, passes, most] :
       {std::array<Index, 3>{1, 64, 1}, {8, 8, 8}, {64, 4, 16}, {17, 8, 9}}) {
    const double seconds = planner().step_time({.wave = wave})[Cost::integer_sums];
    EXPECT_NEAR(seconds * 2.5e12 / parameters(), static_cast<double>(4 * Index{64} + 16 * passes),
                1e-6);
    EXPECT_EQ(held_bytes(planner().assess({.wave = wave})), (most - 1) * 4 * in_head);
  }
  EXPECT_EQ(held_bytes(planner({}, BackEnd::cpu).assess({.wave = 8})), 0);
}

TEST_F(PlannedTerms, GetALongWaveThoughNothingMoves) {
  const Plan roomy = planner(Index{77} << 30).choose({});
  EXPECT_GE(roomy.placement.wave, 8);
  EXPECT_FALSE(roomy.placement.recompute != Recompute::none || roomy.placement.homes.offloads());
  EXPECT_LT(planner().step_time(roomy.placement)[Cost::integer_sums],
            planner().step_time({})[Cost::integer_sums] / 3);
  EXPECT_EQ(planner({}, BackEnd::cpu).choose({}).placement.wave, 1);
}

// Llama 2 70B on 256 GPUs. Selective recomputation fits too, but with a wave of one.
TEST(PlannedRecomputation, IsFullWhereTheTermsThatItMakesRoomForSaveMore) {
  const Model model = build_model({{"model_type", "llama"},
                                   {"hidden_size", 8192},
                                   {"intermediate_size", 28672},
                                   {"num_hidden_layers", 80},
                                   {"num_attention_heads", 64},
                                   {"num_key_value_heads", 8},
                                   {"vocab_size", 32000}});
  Resources resources{.ranks = 256, .threads = 12, .has_gpu = true};
  resources.budgets[Tier::device] = Index{77} << 30;
  const Planner on({model, DType::bf16, {1, 4096, 4096}, adamw_optimization({}), BackEnd::gpu},
                   1024, resources);
  LayoutRequest request{
      .zero = 3, .optimizer = Tier::device, .weights = Tier::device, .activations = Tier::device};
  const Placement chosen = on.choose(request).placement;
  request.recompute = Recompute::selective;
  const Plan selective = on.choose(request);
  ASSERT_TRUE(selective.fits());
  EXPECT_EQ(chosen.recompute, Recompute::full);
  EXPECT_LT(on.step_time(chosen).total(), 0.98 * on.step_time(selective.placement).total());
}

TEST_F(PlannedTerms, AreNoReasonToRecomputeOrOffload) {
  const Planner on = planner(planner().assess({}).needs[Tier::device]);
  const Placement chosen = on.choose({}).placement;
  EXPECT_EQ(describe(chosen), describe({}));
  const Plan roomier =
      on.choose({.wave = 4, .recompute = Recompute::full, .optimizer = Tier::host});
  ASSERT_TRUE(roomier.fits());
  EXPECT_LT(on.step_time(roomier.placement)[Cost::integer_sums],
            on.step_time(chosen)[Cost::integer_sums]);
}

TEST_F(PlannedTerms, AreGivenUpBeforeAWaveThatWasAskedFor) {
  const LayoutRequest request{.wave = 8,
                              .recompute = Recompute::none,
                              .optimizer = Tier::device,
                              .weights = Tier::device,
                              .activations = Tier::device,
                              .compact_weights = false};
  const Index least = planner().assess({.wave = 8, .held_term_bytes = 0}).needs[Tier::device];
  for (const Index terms : {0, 1, 3, 7}) {
    const Plan plan = planner(least + terms * 4 * in_head).choose(request);
    EXPECT_TRUE(plan.fits());
    EXPECT_EQ(held_bytes(plan), terms * 4 * in_head);
  }
  EXPECT_EQ(planner(least - 1).choose(request).shortfall[Tier::device], 1);
}

TEST_F(PlannedTerms, ShareScarceMemoryWithTheWaveAsWellAsCanBe) {
  const LayoutRequest resident{.recompute = Recompute::none,
                               .optimizer = Tier::device,
                               .weights = Tier::device,
                               .activations = Tier::device};
  const Index least = planner().assess({}).needs[Tier::device];
  for (const Index spare : {Index{0}, Index{2} << 30, Index{5} << 30}) {
    const Planner on = planner(least + spare);
    const Plan chosen = on.choose(resident);
    ASSERT_TRUE(chosen.fits());
    for (LayoutRequest other = resident; other.wave.value_or(0) < 16;) {
      other.wave = other.wave.value_or(0) + 1;
      const Plan plan = on.choose(other);
      if (!plan.fits()) break;
      EXPECT_LT(on.step_time(chosen.placement).total(), 1.02 * on.step_time(plan.placement).total())
          << spare << " bytes, wave " << plan.placement.wave;
    }
  }
}

TEST_F(PlannedTerms, LeaveTheDeviceAsFp32AfterTheLastWave) {
  const Traffic moved = planner().traffic({.wave = 64, .homes = {.optimizer = Tier::host}});
  // The tied table's integers stay on the device between the head and the embedding.
  EXPECT_NEAR(static_cast<double>(moved.from_device) / parameters(), 4, 0.001);
}

}  // namespace
}  // namespace lockstep::test
