// Micro-batches that are cut into chunks, on any number of row ranks.
#include <gmock/gmock.h>

#include "app/job/self_test.hpp"
#include "parallel/comm/staged_collectives.hpp"
#include "tests/support/baseline.hpp"
#include "tests/support/families.hpp"
#include "tests/support/runtime.hpp"

namespace lockstep::test {
namespace {

constexpr Homes all_on_host{Tier::host, Tier::host, Tier::host};
constexpr Homes all_on_disk{Tier::disk, Tier::disk, Tier::disk};

/// Every number that training, probing and evaluating report.
std::vector<std::uint64_t> chunked_bits(const Communicator& ranks, const Inputs& inputs,
                                        const Placement& placement) {
  Session session(ranks, inputs, {.placement = placement, .weights = patterned_weights});
  std::vector<std::uint64_t> bits;
  for (const Step& step : session.train()) {
    bits.insert(bits.end(),
                {bits_as<std::uint64_t>(step.loss), bits_as<std::uint64_t>(step.balance_loss),
                 bits_as<std::uint64_t>(step.gradient_norm), step.digest});
    bits.insert(bits.end(), step.expert_loads.rows.begin(), step.expert_loads.rows.end());
  }
  const std::vector<MicroBatch> batches = session.all_batches();
  for (const Reading& reading : session.engine().probe(batches, &batches.back(), 1, true, 1)) {
    // Experts that stay put have no readings of their gradients.
    if (reading.what.find("expert") == std::string::npos) bits.push_back(reading.checksum);
  }
  Tally tally;
  session.engine().evaluate(std::span(batches).first(std::min<std::size_t>(3, batches.size())),
                            tally);
  bits.push_back(bits_as<std::uint64_t>(tally.value("loss")));
  EXPECT_EQ(session.engine().footprint(),
            Engine(workload_of(inputs), placement, ranks.size()).footprint());
  return bits;
}

/// Those of one plain rank, which alone computes them.
std::vector<std::uint64_t> plain_bits(const Inputs& inputs) {
  const std::string own =
      world().rank() == 0 ? Json(chunked_bits(alone(), inputs, {})).dump() : std::string();
  world().wait_patiently_for_all();
  return Json::parse(world().broadcast(own, 0));
}

/// The first so many ranks compare themselves with the `plain` bits.
void expect_bits(int ranks, const Inputs& inputs, const Placement& placement,
                 const std::vector<std::uint64_t>& plain) {
  const bool takes_part = world().rank() < ranks;
  const Communicator some = world().split(takes_part ? 0 : 1, world().rank());
  if (takes_part) {
    EXPECT_EQ(chunked_bits(some, inputs, placement), plain)
        << ranks << " ranks, " << describe(placement);
  }
  world().wait_patiently_for_all();
}

/// Stages, tiers and recomputation take turns, with delays.
Placement varied(std::uint64_t turn, int ranks, int row_ranks) {
  constexpr std::array recomputations{Recompute::none, Recompute::full, Recompute::selective};
  const std::array homes{Homes{}, all_on_host, all_on_disk,
                         Homes{Tier::device, Tier::device, Tier::host}};
  const auto zero = static_cast<int>(turn / 2 % 4);
  Placement placement{zero,
                      zero == 0 ? 1 : ranks,
                      static_cast<Index>(1 + turn % 2),
                      recomputations[turn % 3],
                      homes[turn % 5 % 4],
                      Stress{turn}};
  placement.row_ranks = row_ranks;
  return placement;
}

class RowRanksOfFamily : public testing::TestWithParam<std::string> {};

// The families have from one to a few heads, so some ranks get none, and some a part of a group.
TEST_P(RowRanksOfFamily, KeepTheBitsAndPassTheSelfTest) {
  const Family family(GetParam());
  const std::uint64_t seed = pattern(GetParam(), 0).bits(0) % 1000;
  const Inputs inputs =
      family.inputs({"--global-batch=3", "--micro-batch=2", "--steps=2", "--lr=3e-3",
                     seed % 2 == 0 ? "--chunk-tokens=7" : "--chunk-tokens=12",
                     seed % 3 == 0 ? "--precision=bf16" : "--precision=fp32"});
  const std::vector<std::uint64_t> plain = plain_bits(inputs);
  const int most = world().size();
  for (const int ranks : {most, 1 + static_cast<int>(seed % std::max(1, most - 1))})
    expect_bits(ranks, inputs, varied(seed + ranks, ranks, ranks), plain);

  // One rank has time for it while the next family runs.
  if (world().rank() != most - 1) return;
  const Placement tried{.row_ranks = static_cast<int>(1 + seed % 3)};
  const self_test::Findings findings = self_test::test_kernels(
      space(), tuned_kernels(), workload_of(inputs), tried, usage_of(inputs));
  EXPECT_TRUE(findings.closest.contains("attention_backward"));
}

INSTANTIATE_TEST_SUITE_P(All, RowRanksOfFamily, testing::ValuesIn(Family::names()),
                         [](const auto& given) { return given.param; });

TEST(RowRanks, KeepTheBitsOfPackedRowsForEveryCount) {
  for (const char* model : {"tied", "untied"}) {
    const Inputs inputs =
        read_inputs(fixture(model), {"--data", fixture("rows.jsonl"), "--pack=true",
                                     "--seq-len=150", "--global-batch=3", "--steps=2", "--lr=3e-3",
                                     "--chunk-tokens=23", "--lora-rank=2", "--lora-dropout=0.2"});
    const std::vector<std::uint64_t> plain = plain_bits(inputs);
    for (std::uint64_t turn = 0; turn < 3; ++turn) {
      for (int ranks = 1; ranks <= world().size(); ++ranks)
        expect_bits(ranks, inputs, varied(3ULL * ranks + turn, ranks, ranks), plain);
    }
  }
}

// A GPU gives these heads to tensor cores.
TEST(RowRanks, KeepTheBitsOfANarrowDeltaNetWithFullSizeHeads) {
  const Scratch scratch;
  create_directory(scratch / "families");
  const Json full_size{{"linear_key_head_dim", 128},
                       {"linear_value_head_dim", 128},
                       {"max_position_embeddings", 256}};
  const Inputs inputs = read_inputs(
      scratch.copy_model("families/qwen3_5", full_size),
      {"--init=random", "--data", fixture("rows.jsonl"), "--pack=true", "--seq-len=150",
       "--global-batch=2", "--steps=2", "--lr=3e-3", "--chunk-tokens=50", "--precision=bf16"});
  const std::vector<std::uint64_t> plain = plain_bits(inputs);
  const int ranks = world().size();
  expect_bits(ranks, inputs, varied(1, ranks, ranks), plain);
  if (world().rank() != 0) return;
  const self_test::Findings findings =
      self_test::test_kernels(space(), tuned_kernels(), workload_of(inputs), {}, usage_of(inputs));
  EXPECT_LT(findings.closest.at("delta_rule_backward"), 0.4);
  const auto first_step = [&](const Kernels& kernels) {
    return Session(alone(), inputs, {.kernels = &kernels, .weights = patterned_weights})
        .train()
        .front();
  };
  const Step tuned = first_step(tuned_kernels());
  const Step twin = first_step(portable_kernels());
  EXPECT_NEAR(tuned.loss, twin.loss, 0x1p-8 * twin.loss);
  EXPECT_NEAR(tuned.gradient_norm, twin.gradient_norm, 0x1p-7 * twin.gradient_norm);
}

TEST(RowRanks, KeepTheBitsInSeveralGroupsAndWithExpertRanks) {
  if (world().size() < 4) GTEST_SKIP() << "it needs four ranks";
  const Words recipe{"--global-batch=5", "--steps=2", "--lr=3e-3", "--router-loss=0.1",
                     "--chunk-tokens=5"};
  for (const char* name : {"qwen3_5_moe", "gemma4_moe", "gpt_oss_lora"}) {
    const Family family(name);
    const std::vector<std::uint64_t> plain = plain_bits(family.inputs(recipe));
    for (std::uint64_t turn = 0;
         const auto& [row_ranks, expert_ranks] : {std::pair{2, 1}, {2, 2}, {2, 4}, {4, 2}}) {
      Placement placement = varied(turn += 5, 4, row_ranks);
      placement.expert_ranks = expert_ranks;
      expect_bits(4, family.inputs(recipe, {expert_ranks, 1}), placement, plain);
    }
  }
}

TEST(RowRanks, KeepTheBitsOfCompactAndNarrowState) {
  const Inputs inputs = read_inputs(
      fixture("untied"), {"--data", fixture("rows.jsonl"), "--global-batch=3", "--steps=2",
                          "--lr=3e-3", "--chunk-tokens=4", "--optimizer=muon", "--precision=bf16"});
  const int ranks = world().size();
  Placement placement{3, ranks, 3, Recompute::selective, {}, Stress{1}};
  placement.compact_gradients = placement.compact_weights = true;
  placement.row_ranks = ranks;
  expect_bits(ranks, inputs, placement, plain_bits(inputs));
}

TEST(RowRanks, KeepTheBitsThroughASmallBufferOnTheHost) {
  const Inputs inputs =
      Family("qwen3_5").inputs({"--global-batch=2", "--steps=1", "--chunk-tokens=9"});
  const auto staged = [](const Topology& topology) {
    return std::make_unique<StagedCollectives>(topology, 1000);
  };
  const Placement placement{.row_ranks = world().size()};
  EXPECT_EQ(Session(world(), inputs, {.placement = placement, .collectives = staged})
                .train()
                .back()
                .digest,
            Session(alone(), inputs).train().back().digest);
}

TEST(RowRanks, GiveOtherBitsWithoutTheirWaits) {
  if (world().size() == 1) GTEST_SKIP() << "it needs two ranks";
  const Inputs inputs = read_inputs(
      fixture("tied"), {"--data", fixture("rows.jsonl"), "--steps=1", "--chunk-tokens=4"});
  Placement late{.stress = Stress{1, std::chrono::milliseconds(2)}, .row_ranks = world().size()};
  Session session(world(), inputs, {.placement = late, .skipped_wait = Awaited::rows});
  const double loss = session.mean_loss();
  EXPECT_NE(bits_as<std::uint64_t>(loss),
            bits_as<std::uint64_t>(Session(alone(), inputs).mean_loss()));
}

TEST(RowRanks, SendWhatADryRunCounts) {
  const Inputs inputs = Family("qwen3_5").inputs(
      {"--global-batch=1", "--steps=1", "--shuffle=false", "--chunk-tokens=3"});
  for (const Recompute recompute : {Recompute::none, Recompute::full}) {
    const Placement placement{.recompute = recompute, .row_ranks = world().size()};
    Session session(world(), inputs, {placement});
    session.train();
    const BatchSize size = session.all_batches().front().size();
    const Traffic counted =
        Engine(workload_of(inputs), placement, world().size()).count_traffic(1, size).total();
    if (world().rank() > 0) continue;
    EXPECT_EQ(session.engine().traffic().sent_in_row, counted.sent_in_row);
    EXPECT_EQ(session.engine().traffic().messages, counted.messages);
    EXPECT_EQ(counted.sent_in_row > 0, world().size() > 1);
  }
}

}  // namespace
}  // namespace lockstep::test
