// Narrow moments, Muon, NF4 and compact state on every stage and tier, against one plain rank.
#include "app/planning/demand.hpp"
#include "tests/support/baseline.hpp"

namespace lockstep::test {
namespace {

struct StateRecipe {
  const char* name;
  Words options;
  Index vocabulary;  ///< With 4001 tokens the tied table stays on the device.
};

class TiersOfState : public testing::TestWithParam<StateRecipe> {};

// Some matrices have over 4,096 elements and some under, and none fills whole blocks.
TEST_P(TiersOfState, KeepTheBitsAndThePlannedMemory) {
  const Scratch scratch;
  const Path model = scratch.copy_model("tied", {{"num_hidden_layers", 3},
                                                 {"intermediate_size", 150},
                                                 {"vocab_size", GetParam().vocabulary}});
  const Baseline baseline(model, GetParam().options + Words{"--init=random", "--global-batch=4",
                                                            "--steps=3", "--seq-len=12"});
  const int ranks = world().size();
  const Homes on_host{Tier::host, Tier::host, Tier::host};
  const Homes on_disk{Tier::disk, Tier::disk, Tier::disk};
  const Index whole = ceil_div(4, ranks);
  std::vector<Placement> placements{{3, ranks, whole, Recompute::none, on_disk},
                                    {3, ranks, whole, Recompute::selective, {}},
                                    {1, ranks == 4 ? 2 : ranks, whole, Recompute::none, {}},
                                    {3, ranks, 1, Recompute::full, on_host},
                                    {2, ranks, 1, Recompute::selective, on_disk},
                                    {0, 1, whole, Recompute::none, {Tier::device, Tier::disk}},
                                    {1, ranks, whole, Recompute::none, {Tier::disk, Tier::host}}};
  for (std::uint64_t number = 0; Placement & placement : placements) {
    placement.compact_gradients = placement.wave == whole;
    placement.compact_weights = true;
    placement.stress = Stress{++number};
    // The last four take turns with the number of ranks.
    if (number > 3 && (number + ranks) % 2 == 0) continue;
    SCOPED_TRACE(describe(placement));
    Session session(world(), baseline.inputs(), {placement});
    EXPECT_TRUE(baseline.matches(session));
    EXPECT_EQ(session.engine().footprint(),
              Engine(workload_of(baseline.inputs()), placement, ranks).footprint());
  }
}

INSTANTIATE_TEST_SUITE_P(
    Llama, TiersOfState,
    testing::Values(
        StateRecipe{"bf16_moments", {"--moments=bf16", "--precision=bf16"}, 4001},
        StateRecipe{"int8_moments", {"--moments=int8"}, 4001},
        StateRecipe{"muon", {"--optimizer=muon", "--precision=bf16"}, 397},
        StateRecipe{"narrow_muon",
                    {"--optimizer=muon", "--moments=int8", "--precision=fp16", "--loss-scale=256"},
                    397},
        StateRecipe{"qlora", {"--quantize=nf4", "--lora-rank=3", "--precision=bf16"}, 4001}),
    [](const auto& given) { return std::string(given.param.name); });

TEST(TiersOfLanes, HoldWhatTheRowsOfEachStepNeedAndNoMore) {
  const Baseline baseline(fixture("untied"), {"--global-batch=8", "--steps=3"});
  const Inputs& inputs = baseline.inputs();
  const Placement placement{.zero = 1,
                            .shard_size = world().size(),
                            .wave = ceil_div(8, world().size()),
                            .stress = Stress{1},
                            .compact_gradients = true};
  Workload work = workload_of(inputs);
  const auto activations = [&] {
    Footprint footprint = Engine(work, placement, world().size()).footprint();
    return footprint[Tier::device]["activations"] + footprint[Tier::device]["gradients"];
  };
  const Index for_longest_rows = activations();
  work.ranked_tokens =
      Demand::of(inputs.recipe, inputs.model, true, {}, &inputs.data, nullptr).work.ranked_tokens;
  ASSERT_EQ(work.ranked_tokens.size(), 8U);
  EXPECT_LT(activations(), for_longest_rows);
  EXPECT_TRUE(baseline.matches({.placement = placement, .ranked_tokens = work.ranked_tokens}));
}

}  // namespace

}  // namespace lockstep::test
