// Every offload tier on the ranks that this program is started on, against one plain rank.
#include "model/core/random.hpp"
#include "tests/support/baseline.hpp"

namespace lockstep::test {
namespace {

/// Deep enough that activations cannot all stay in their window.
Path deep_model(const Scratch& scratch, const std::string& name) {
  return scratch.copy_model(name, {{"num_hidden_layers", 4}});
}

// 23 rows make a step of 16 micro-batches and one of 7.
Words accumulation_of_16() { return {"--init=random", "--global-batch=16", "--steps=2"}; }

void expect_moves(const Placement& placement, const Traffic& moved) {
  const Homes& homes = placement.homes;
  EXPECT_EQ(moved.to_device > 0, homes.offloads());
  EXPECT_EQ(moved.from_device > 0, homes.offloads());
  EXPECT_EQ(moved.disk_read > 0, homes.uses(Tier::disk));
  EXPECT_EQ(moved.disk_written > 0, homes.uses(Tier::disk));
}

class Tiers : public testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  Scratch scratch;
  Path model = deep_model(scratch, std::get<0>(GetParam()));
  Words precision{"--precision", std::get<1>(GetParam())};
};

// Each of the 27 combinations runs once, with a stage, wave and recomputation drawn for it; other
// models, precisions and rank counts draw others.
TEST_P(Tiers, EveryCombinationUnderStress) {
  const Baseline baseline(model, precision + accumulation_of_16());
  const std::vector<Placement> stages = shardings();
  const RandomStream draws(
      TensorSpec{model.filename().string() + precision[1], {}, true, {}, ""}.key() +
      world().size());
  std::uint64_t seed = 0;
  for (const Homes& homes : all_homes()) {
    const std::uint64_t drawn = draws.bits(++seed);
    Placement placement = stages[(drawn >> 8) % stages.size()];
    placement.wave = std::array{1, 3, 5, 16}[drawn % 4];
    placement.recompute = static_cast<Recompute>((drawn >> 2) % 3);
    placement.homes = homes;
    placement.stress = Stress{seed};
    placement.compact_gradients = placement.wave * world().size() >= 16 && (drawn >> 40) % 4 > 0;
    placement.compact_weights = (drawn >> 44) % 2 == 0;
    SCOPED_TRACE(describe(placement));

    const Footprint planned =
        Engine(workload_of(baseline.inputs()), placement, world().size()).footprint();
    test::Setup setup{placement};
    for (const Tier tier : all_tiers) setup.budgets[tier] = planned.total(tier);
    Session session(world(), baseline.inputs(), setup);
    EXPECT_TRUE(baseline.matches(session));
    EXPECT_EQ(session.engine().footprint(), planned);
    expect_moves(placement, session.engine().traffic());
  }
}

TEST_P(Tiers, EveryStageWithEverythingOnOneTier) {
  const Baseline baseline(model, precision + accumulation_of_16());
  for (Placement placement : shardings()) {
    for (const Tier tier : {Tier::host, Tier::disk}) {
      placement.homes = {tier, tier, tier};
      placement.wave = tier == Tier::host ? 2 : 3;
      baseline.expect_match(placement);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Llama, Tiers,
                         testing::Combine(testing::ValuesIn(distinct_models()),
                                          testing::Values("fp32", "bf16")),
                         [](const auto& given) {
                           return std::get<0>(given.param) + "_" + std::get<1>(given.param);
                         });

TEST(TiersOfLargeGroups, StreamThroughManyChunksAndPieces) {
  const Scratch scratch;
  // Every buffer of the update is used more than once for the embedding alone.
  const Path model = scratch.copy_model("tied", {{"vocab_size", 100'003}});
  for (const char* precision : {"fp32", "bf16"}) {
    const Baseline baseline(model, {"--init=random", "--global-batch=2", "--steps=2",
                                    "--seq-len=12", "--precision", precision});
    for (const Homes& homes : {Homes{Tier::disk, Tier::disk}, Homes{Tier::device, Tier::disk},
                               Homes{Tier::host, Tier::device}}) {
      baseline.expect_match(
          {world().size() % 2 + 1, world().size(), 1, Recompute::none, homes, Stress{1}});
    }
  }
}

/// Every stage once, while the tiers, waves and recomputation take turns.
void expect_a_tour_of_layouts_to_match(const Baseline& baseline) {
  const std::vector<Homes> homes = all_homes();
  std::uint64_t turn = std::uint64_t{4} * world().size();
  for (const int zero : {0, 1, 2, 3}) {
    const bool halves = zero == 2 && world().size() == 4;
    Placement placement{zero, zero == 0 ? 1 : world().size() / (halves ? 2 : 1)};
    placement.homes = homes[++turn * 5 % homes.size()];
    placement.wave = static_cast<Index>(1 + turn % 3);
    placement.recompute = static_cast<Recompute>(turn % 3);
    if (zero == 3) placement.stress = Stress{turn};
    baseline.expect_match(placement);
  }
}

TEST(TiersInFp16, WithSkippedStepsAndAGrowingScale) {
  const Baseline baseline(
      fixture(distinct_models().back()),
      {"--precision=fp16", "--global-batch=5", "--steps=5", "--seq-len=24", "--loss-scale=1048576",
       "--loss-scale-window=1", "--loss-scale-hysteresis=1", "--clip-warmup-steps=3",
       "--clip-warmup-factor=4"});
  const std::vector<Step> steps = Session(alone(), baseline.inputs()).train();
  const auto skipped =
      std::ranges::count_if(steps, [](const Step& step) { return step.overflow.has_value(); });
  EXPECT_TRUE(skipped > 0 && skipped < 5) << skipped;
  expect_a_tour_of_layouts_to_match(baseline);
}

TEST(TiersWithLora, WithDropoutAndWithFrozenUnitsAmongTheTrained) {
  const Scratch scratch;
  const Path model = scratch.copy_model(distinct_models().back(), {{"num_hidden_layers", 4}});
  const Words recipe{"--init=random", "--global-batch=7", "--steps=2",
                     "--seq-len=24",  "--lora-rank=8",    "--lora-dropout=0.1"};
  const Words everywhere{"--precision=bf16"};
  const Words sparse{"--lora-targets=layers.1.mlp.up_proj,layers.3.self_attn.v_proj"};
  expect_a_tour_of_layouts_to_match(
      Baseline(model, recipe + (world().size() % 2 == 0 ? everywhere : sparse)));
}

/// Recipes whose first gradient is far too large for the usual integers.
class TiersWithLargeGradients : public testing::Test {
 protected:
  void set_up(const std::string& name, const Words& options, int layers = 4) {
    // A block is long enough to leave the device in several pieces.
    const Json changes{{"num_hidden_layers", layers},
                       {"intermediate_size", 1400},
                       {"rms_norm_eps", 4e-9},
                       {"pad_token_id", nullptr}};
    inputs.emplace(read_inputs(
        scratch.copy_model(name, changes),
        options + Words{"--data", fixture("rows.jsonl"), "--init=random", "--shuffle=false",
                        "--global-batch=5", "--steps=2", "--seq-len=12", "--lr=1e-3"}));
  }

  std::vector<Step> train(const Communicator& ranks, const Placement& placement = {}) const {
    const auto weights = [&](const TensorSpec& tensor, Index first, std::span<float> values) {
      inputs.value().initial_weights(tensor, first, values);
      if (tensor.name == "model.norm.weight") std::ranges::fill(values, last_norm);
      if (tensor.name != "model.embed_tokens.weight") return;
      for (Index i = 0; i < std::ssize(values); ++i) {
        if ((first + i) / tensor.shape[1] == zeroed_token) values[i] = 0;
      }
    };
    return Session(ranks, inputs.value(), {.placement = placement, .weights = weights}).train();
  }

  /// Returns the first norm.
  double expect_equal_bits() const {
    const std::vector<Step> plain = train(alone());
    const int ranks = world().size();
    for (const Placement& placement : {Placement{0, 1, 2, Recompute::full, {Tier::host}},
                                       {1, ranks},
                                       {2, ranks, 3, Recompute::none, {Tier::disk, Tier::disk}},
                                       {3,
                                        ranks == 4 ? 2 : ranks,
                                        1,
                                        Recompute::full,
                                        {Tier::device, Tier::host, Tier::host},
                                        Stress{1}}}) {
      const std::vector<Step> steps = train(world(), placement);
      for (std::size_t i = 0; i < plain.size(); ++i) {
        EXPECT_EQ(steps.at(i).gradient_norm, plain[i].gradient_norm) << describe(placement);
        EXPECT_EQ(steps.at(i).digest, plain[i].digest) << describe(placement);
      }
    }
    return plain.at(0).gradient_norm;
  }

  Scratch scratch;
  std::optional<Inputs> inputs;
  Index zeroed_token = -1;
  float last_norm = 1;
};

TEST_F(TiersWithLargeGradients, OfAFirstTokenWhoseEmbeddingIsZero) {
  zeroed_token = 3;
  set_up("tied", {"--precision", world().size() % 2 == 0 ? "fp32" : "bf16"});
  EXPECT_GT(expect_equal_bits(), 1e9);
}

TEST_F(TiersWithLargeGradients, InEveryTensorAndWithSquaresBeyondFp32) {
  last_norm = 1e30F;
  set_up("untied", {"--precision", world().size() % 2 == 0 ? "bf16" : "fp32"});
  EXPECT_GT(expect_equal_bits(), 1e29);
}

TEST_F(TiersWithLargeGradients, UnderALossScaleAreNoOverflow) {
  zeroed_token = 3;
  set_up("untied", {}, 1);
  const double wanted = train(alone()).at(0).gradient_norm;
  EXPECT_GT(wanted, 0x1p19 * 6);  // So some element of a row of 36 is over any limit.
  set_up("untied", {"--precision=fp16", "--loss-scale=4"}, 1);
  EXPECT_NEAR(expect_equal_bits() / wanted, 1, 0.02);
}

TEST(TiersOverTime, HundredSteps) {
  Baseline(fixture("tied"), {"--global-batch=4", "--steps=100"})
      .expect_match({3, world().size(), 2, Recompute::full, {Tier::disk, Tier::disk, Tier::host}});
}

TEST(TiersDelayed, ByFiftyMillisecondsEach) {
  const Stress slow{1, std::chrono::milliseconds(50)};
  Baseline(fixture("untied"), {"--global-batch=2", "--steps=2", "--seq-len=12"})
      .expect_match(
          {3, world().size(), 23, Recompute::none, {Tier::disk, Tier::host, Tier::host}, slow});
}

/// A missing wait leads to other numbers, or to a NaN that stops the run.
bool goes_wrong(const Baseline& baseline, const Setup& setup) {
  try {
    return !baseline.matches(setup);
  } catch (const AgreedError&) {
    return true;
  }
}

TEST(TiersControl, EachRemovedWaitFails) {
  if (world().size() > 1) GTEST_SKIP() << "without its waits a rank could upset MPI itself";
  const Scratch scratch;
  const Baseline baseline(deep_model(scratch, "tied"), {"--init=random", "--steps=2"});
  const Stress slow{1, std::chrono::milliseconds(5)};
  for (const auto& [wait, homes] : {std::pair{Awaited::weights, Homes{.weights = Tier::host}},
                                    {Awaited::gradients, {.optimizer = Tier::host}},
                                    {Awaited::activations, {.activations = Tier::host}},
                                    {Awaited::update, {.optimizer = Tier::host}}}) {
    test::Setup setup{{0, 1, 8, Recompute::none, homes, slow}};
    SCOPED_TRACE(awaited_names.at(static_cast<int>(wait)));
    EXPECT_FALSE(goes_wrong(baseline, setup));
    setup.skipped_wait = wait;
    EXPECT_TRUE(goes_wrong(baseline, setup));
  }
}

}  // namespace
}  // namespace lockstep::test
