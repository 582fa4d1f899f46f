// Mixtures of experts, cut into slices and spread over ranks.
#include <gmock/gmock.h>

#include "tests/support/baseline.hpp"
#include "tests/support/families.hpp"
#include "tests/support/runtime.hpp"

namespace lockstep::test {
namespace {

/// A slice for each expert, or for each rank's expert.
Slicing finest_slicing(int owners = 1) { return {owners, 1}; }

Placement with_expert_ranks(Placement placement, int ranks) {
  placement.expert_ranks = ranks;
  return placement;
}

/// Every number that training, evaluating and generating report.
std::vector<std::uint64_t> routed_bits(const Communicator& ranks, Inputs inputs,
                                       const Placement& placement) {
  std::vector<std::uint64_t> bits;
  {
    Session session(ranks, inputs, {.placement = placement, .weights = patterned_weights});
    for (const Step& step : session.train()) {
      bits.insert(bits.end(),
                  {bits_as<std::uint64_t>(step.loss), bits_as<std::uint64_t>(step.balance_loss),
                   bits_as<std::uint64_t>(step.gradient_norm), step.digest});
      bits.insert(bits.end(), step.expert_loads.rows.begin(), step.expert_loads.rows.end());
    }
    bits.push_back(bits_as<std::uint64_t>(session.mean_loss()));
  }
  for (const Continuation& answer :
       generated(ranks, inputs, {{}, 3, 2, 9}, {{5}, {9, 8, 7, 6, 5}, {3, 4}}, placement)) {
    bits.insert(bits.end(), answer.tokens.begin(), answer.tokens.end());
  }
  return bits;
}

class FourRanksWithExperts : public testing::TestWithParam<std::string> {};

// Three micro-batches leave a rank without any. Five experts leave the fourth rank none, and so
// does the last of their slices the others.
TEST_P(FourRanksWithExperts, SlicesAndExpertRanksKeepTheBits) {
  ASSERT_EQ(world().size(), 4);
  const Homes on_host{Tier::host, Tier::host, Tier::host};
  const Homes on_disk{Tier::disk, Tier::disk, Tier::disk};
  const std::vector<std::pair<Slicing, Placement>> layouts{
      {finest_slicing(), {3, 4, 2, Recompute::none, on_host, Stress{1}}},
      {finest_slicing(), {2, 2, 1, Recompute::full, on_disk, Stress{2}}},
      {{}, with_expert_ranks({1, 4, 2}, 4)},
      {finest_slicing(4), with_expert_ranks({3, 4, 1, Recompute::full, on_disk, Stress{3}}, 4)},
      {finest_slicing(2), with_expert_ranks({3, 4, 2, Recompute::none, {}, Stress{4}}, 2)},
      {{}, with_expert_ranks({1, 4, 1, Recompute::none, on_host, Stress{5}}, 2)},
      {{}, with_expert_ranks({2, 2, 1, Recompute::full}, 2)},
      {{}, with_expert_ranks({0, 1, 1}, 4)}};
  const Family family(GetParam());
  const std::array recipes{Words{"--global-batch=6", "--micro-batch=2", "--precision=fp32"},
                           Words{"--global-batch=6", "--micro-batch=1", "--pack=true",
                                 "--seq-len=96", "--precision=bf16"}};
  for (std::size_t which = 0; which < recipes.size(); ++which) {
    const Words recipe = recipes[which] + Words{"--steps=2", "--lr=3e-3", "--router-loss=0.1"};
    const std::vector<std::uint64_t> plain = routed_bits(alone(), family.inputs(recipe), {});
    for (std::size_t i = which; i < layouts.size(); i += recipes.size()) {
      const auto& [slicing, placement] = layouts[i];
      EXPECT_EQ(routed_bits(world(), family.inputs(recipe, slicing), placement), plain)
          << describe(placement);
    }
  }
}

TEST_P(FourRanksWithExperts, KeepTheBitsOfMuonAndOfNf4) {
  const Family family(GetParam());
  const bool has_adapters = family.inputs({}).recipe.lora.rank > 0;
  const Words recipe{"--global-batch=4", "--steps=2", "--lr=3e-3", "--optimizer=muon",
                     has_adapters ? "--quantize=nf4" : "--moments=bf16"};
  const auto bits = [&](const Communicator& ranks, const Slicing& slicing,
                        const Placement& placement) {
    const Inputs inputs = family.inputs(recipe, slicing);
    return Session(ranks, inputs, {placement}).train().back().digest;
  };
  const std::uint64_t plain = bits(alone(), {}, {});
  for (const auto& [slicing, owners] : {std::pair{Slicing{}, 4}, {finest_slicing(2), 2}}) {
    Placement placement =
        with_expert_ranks({owners == 4 ? 1 : 3, 4, 1, Recompute::selective, {}, Stress{1}}, owners);
    placement.compact_gradients = true;
    EXPECT_EQ(bits(world(), slicing, placement), plain) << describe(placement);
  }
}

INSTANTIATE_TEST_SUITE_P(FourRanks, FourRanksWithExperts,
                         testing::Values("olmoe", "gemma4_moe", "gpt_oss_lora", "qwen3_5_moe"),
                         [](const auto& given) { return given.param; });

// With a router of zeros every token has a tie, which the first three experts win.
TEST(FourRanksWithIdleExperts, DecayThemAndCountEveryRow) {
  const Inputs inputs = Family("olmoe").inputs(
      {"--global-batch=8", "--micro-batch=2", "--steps=1", "--lr=0.5", "--weight-decay=0.5"});
  const auto weights = [](const TensorSpec& tensor, Index first, std::span<float> values) {
    patterned_weights(tensor, first, values);
    if (tensor.name.ends_with("mlp.gate.weight")) std::ranges::fill(values, 0.0F);
  };
  Session plain(alone(), inputs, {.weights = weights});
  const Tensors before = plain.weights();
  const Step step = plain.train().at(0);
  const std::int64_t all = step.tokens;
  EXPECT_THAT(step.expert_loads.rows,
              testing::ElementsAre(all, all, all, 0, 0, all, all, all, 0, 0));
  EXPECT_NEAR(step.balance_loss, 3, 1e-5);
  const std::string idle = "model.layers.1.mlp.experts.down_proj[4]";
  std::vector<float> decayed = before.at(idle);
  for (float& weight : decayed) weight *= 0.75F;
  EXPECT_EQ(plain.weights().at(idle), decayed);

  Session spread(world(), inputs,
                 {.placement = with_expert_ranks({3, 4, 1, Recompute::none, {}, Stress{1}}, 4),
                  .weights = weights});
  EXPECT_EQ(spread.train().at(0).digest, step.digest);
}

TEST(FourRanksWithExpertRanks, SendRowsInPlaceOfWeights) {
  const auto sent = [](int expert_ranks) {
    const Inputs inputs = Family("mixtral").inputs(
        {"--global-batch=4", "--micro-batch=1", "--steps=1", "--seq-len=4"});
    Session session(world(), inputs, {with_expert_ranks({3, 4}, expert_ranks)});
    session.train();
    return session.engine().traffic().sent;
  };
  // Three quarters of two blocks' 4 experts would be gathered twice, in 4 bytes, and summed in 8.
  const Index of_experts = Index{2} * 3 * 3 * 16 * 32 * (2 * 4 + 8);
  const Index of_rows = Index{2} * 4 * 4 * 2 * 5 * 33 * 4;
  EXPECT_LE(sent(4), sent(1) - of_experts + of_rows);
}

}  // namespace

}  // namespace lockstep::test
