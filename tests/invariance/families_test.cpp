// Every family, with dropout, LoRA and classifiers, on layouts that differ from one plain rank in
// every way at once.
#include <numeric>

#include "tests/support/baseline.hpp"
#include "tests/support/families.hpp"

namespace lockstep::test {
namespace {

std::vector<Placement> far_placements() {
  const int ranks = world().size();
  return {{3, ranks, 2, true, {Tier::host, Tier::host, Tier::host}, Stress{1}},
          {2, ranks, 1, false, {Tier::disk, Tier::device, Tier::disk}, Stress{2}}};
}

class FamilyLayouts : public testing::TestWithParam<std::string> {
 protected:
  const Family family{GetParam()};
};

// Released buffers hold NaN, so a new head or adapter that was never initialised would show.
TEST_P(FamilyLayouts, TrainToTheSameBits) {
  const auto run = [&](const Inputs& inputs, const Communicator& ranks,
                       const Placement& placement) {
    std::vector<std::uint64_t> bits;
    for (const Step& step : Session(ranks, inputs, {placement}).train()) {
      bits.insert(bits.end(), {bits_as<std::uint64_t>(step.loss),
                               bits_as<std::uint64_t>(step.gradient_norm), step.digest});
    }
    return bits;
  };
  const std::vector<Placement> placements = far_placements();
  for (std::size_t i = 0; i < placements.size(); ++i) {
    const Inputs inputs =
        family.inputs({"--global-batch=7", "--micro-batch=2", "--steps=2", "--lr=3e-3",
                       i == 0 ? "--precision=fp32" : "--precision=fp16", "--loss-scale=256"});
    EXPECT_EQ(run(inputs, world(), placements[i]), run(inputs, alone(), {}))
        << describe(placements[i]);
  }
}

// A spot check compares these, so poison or another rank's sums in one would be a false alarm.
TEST_P(FamilyLayouts, ProbeToTheSameReadings) {
  const Inputs inputs = family.inputs({"--micro-batch=2", "--precision=bf16"});
  const auto readings = [&](const Communicator& ranks, const Placement& placement) {
    Session session(ranks, inputs, {placement});
    const std::vector<MicroBatch> step = session.all_batches();
    std::map<std::string, std::uint64_t> checksums;
    for (const Reading& reading : session.engine().probe(step, &step.back(), 1, true)) {
      EXPECT_TRUE(reading.is_sound) << reading.what;
      checksums[reading.what] += reading.checksum;
    }
    return checksums;
  };
  const auto plain = readings(alone(), {});
  EXPECT_NE(plain.at("the loss"), 0U);
  EXPECT_EQ(readings(world(), far_placements().front()), plain);
}

INSTANTIATE_TEST_SUITE_P(All, FamilyLayouts, testing::ValuesIn(Family::names()),
                         [](const auto& given) { return given.param; });

TEST(FamilyLayoutsOnChats, WithToolsWeightsColumnsAndCutsGiveTheSameBits) {
  const Inputs inputs =
      read_inputs(fixture("tied"),
                  {"--data", fixture("tool-chats.jsonl"),
                   "--columns=messages=talk,tools=offer,label=good", "--template=chatml-tools",
                   "--cut=both", "--seq-len=400", "--global-batch=5", "--steps=2", "--lr=3e-3"});
  ASSERT_EQ(inputs.data.rows(), 5);
  ASSERT_GT(inputs.data.counts().cut_rows, 0);
  const auto digest = [&](const Communicator& ranks, const Placement& placement) {
    return Session(ranks, inputs, {placement}).train().back().digest;
  };
  EXPECT_EQ(digest(world(), far_placements().front()), digest(alone(), {}));
}

TEST(FamilyLayoutsGenerating, GivesTheSameTokens) {
  Inputs inputs = Family("gpt2_lora").inputs({"--precision=fp16"});
  std::vector<std::vector<Token>> prompts;
  for (Token length = 1; length <= 7; ++length) prompts.emplace_back(length, length * 9);
  // With an eighth of all tokens ending a sequence, the ranks run out of work at different times.
  GenerationSettings settings{{0.9, 100, 0.95}, 9, 2, 14, 5, std::vector<Token>(50)};
  std::iota(settings.end_tokens.begin(), settings.end_tokens.end(), 0);
  const std::vector<Continuation> plain = generated(alone(), inputs, settings, prompts);
  const auto complete = std::ranges::count(plain, true, &Continuation::is_complete);
  EXPECT_TRUE(complete > 0 && complete < 7) << complete;
  for (const Placement& placement : far_placements()) {
    EXPECT_TRUE(generated(world(), inputs, settings, prompts, placement) == plain)
        << describe(placement);
  }
  ++settings.seed;
  EXPECT_FALSE(generated(alone(), inputs, settings, prompts) == plain);
}

}  // namespace
}  // namespace lockstep::test
