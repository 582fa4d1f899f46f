// The stores and the optimizer with gradients set by hand, on four ranks and every tier.
#include <numeric>

#include "parallel/engine/adamw_rule.hpp"
#include "tests/support/session.hpp"

namespace lockstep::test {
namespace {

/// One trained group of three tensors, the first five blocks less an element long.
class OneGroup : public testing::TestWithParam<std::tuple<DType, Tier, Tier>> {
 protected:
  static constexpr Index count = 5 * block_size - 1;
  static constexpr Index total = count + 3 + 1;

  struct Term {
    TensorId tensor;
    Index element;
    float value;
  };

  static Model make_model() {
    Model made = read_inputs(fixture("untied"), {"--data", fixture("rows.jsonl")}).model;
    made.tensors = {
        {"w", {count}, true, {}, ""}, {"u", {3}, true, {}, ""}, {"v", {1}, false, {}, ""}};
    made.groups[0] = {0, 1, 2};
    for (std::vector<TensorId>& other : std::span(made.groups).subspan(1)) {
      other = {static_cast<TensorId>(made.tensors.size())};
      made.tensors.push_back({"frozen", {1}, false, {}, "", true});
    }
    return made;
  }

  void start(const AdamWSettings& adamw, const TensorSource& source) {
    const auto [dtype, optimizer_home, weights_home] = GetParam();
    transfer.reset();
    optimizer.reset();
    gradients.reset();
    weights.reset();
    rank = std::make_unique<RankContext>(
        Workload{model, dtype, {1, 2}, adamw_optimization(adamw)},
        Placement{3, 4, 1, Recompute::none, {optimizer_home, weights_home}, Stress{1}}, 4,
        &machine);
    weights = std::make_unique<WeightStore>(*rank);
    gradients = std::make_unique<GradientStore>(*rank);
    optimizer = std::make_unique<Optimizer>(*rank, *weights, *gradients);
    transfer = std::make_unique<StateTransfer>(*rank, *weights, *optimizer);
    rank->arena.seal(scratch / "offload");
    loaded_digest = weights->load(source);
  }

  void start(const AdamWSettings& adamw, float weight) {
    start(adamw, [&](const TensorSpec&, Index, std::span<float> values) {
      std::ranges::fill(values, weight);
    });
  }

  /// Each wave's terms come from another rank. Returns the norm.
  double step(double rate, const std::vector<std::vector<Term>>& waves) {
    gradients->begin_step({}, std::ssize(waves));
    for (int wave = 0; wave < std::ssize(waves); ++wave) {
      const auto& table = gradients->open(0);
      for (const Term& term : wave % 4 == world().rank() ? waves[wave] : std::vector<Term>{}) {
        table[term.tensor].sums[term.element] += to_fixed(term.value);
      }
      gradients->close(0);
    }
    const double norm = gradients->finish_step().norm;
    optimizer->start_update(rate, norm);
    return norm;
  }

  /// All tensors end to end, on every rank.
  std::vector<float> saved() {
    std::vector<float> all;
    weights->save([&](const TensorSpec&, Index, std::span<const float> values) {
      all.insert(all.end(), values.begin(), values.end());
    });
    EXPECT_EQ(std::ssize(all), world().rank() == 0 ? total : 0);
    all.resize(4 * total);
    world().gather_parts(std::as_writable_bytes(std::span(all)));
    all.resize(total);
    return all;
  }

  /// With this epsilon and a rate of 1e9, a weight of zero becomes minus its clipped gradient.
  static AdamWSettings plain_descent(double clip_norm) {
    return {.beta1 = 0, .epsilon = 1e9, .clip_norm = clip_norm};
  }

  Scratch scratch;
  Model model = make_model();
  Topology topology = Topology::create(world(), 4);
  MpiCollectives collectives{topology};
  Waits waits;
  Machine machine{space(), tuned_kernels(), topology, collectives, waits, 2};
  std::unique_ptr<RankContext> rank;
  std::unique_ptr<WeightStore> weights;
  std::unique_ptr<GradientStore> gradients;
  std::unique_ptr<Optimizer> optimizer;
  std::unique_ptr<StateTransfer> transfer;
  std::uint64_t loaded_digest = 0;
};

TEST_P(OneGroup, SavesExactlyWhatItLoaded) {
  Index read = 0;
  start({}, [&](const TensorSpec& tensor, Index first, std::span<float> values) {
    std::iota(values.begin(), values.end(), static_cast<float>(first));
    if (!tensor.frozen) read += std::ssize(values);
  });
  EXPECT_EQ(read, (std::array<Index, 4>{2048, 2048, 1023 + 3, 1}.at(world().rank())));
  std::vector<float> wanted(count);
  std::iota(wanted.begin(), wanted.end(), 0.0F);
  wanted.insert(wanted.end(), {0, 1, 2, 0});
  EXPECT_EQ(saved(), wanted);
}

TEST_P(OneGroup, ClipsByTheNormOverAllRanks) {
  start(plain_descent(1), 0.0F);
  EXPECT_EQ(step(1e9, {{{0, 0, 3}, {0, count - 1, 4}}}), 5);
  const std::vector<float> result = saved();
  EXPECT_NEAR(result[0], -0.6, 1e-6);
  EXPECT_NEAR(result[count - 1], -0.8, 1e-6);
}

TEST_P(OneGroup, KeepsTheGradientsOfEarlierMicroBatches) {
  start(plain_descent(0), 0.0F);
  for (int steps = 1; steps <= 3; ++steps) {
    const auto quarter = [](float value) { return std::vector<Term>{{0, 7, value / 4}}; };
    EXPECT_EQ(step(1e9, {quarter(1), quarter(2), quarter(4), quarter(8)}), 3.75);
    EXPECT_NEAR(saved()[7], -3.75 * steps, 1e-5);
  }
}

TEST_P(OneGroup, MovesEveryTensorOfTheGroup) {
  start(plain_descent(0), 0.0F);
  step(1e9, {{{0, 0, 1}, {1, 2, 2}, {2, 0, 4}}});
  std::vector<float> wanted(total);
  wanted[0] = -1;
  wanted[count + 2] = -2;
  wanted[count + 3] = -4;
  EXPECT_EQ(saved(), wanted);
}

TEST_P(OneGroup, GivesEachTensorTheUnitThatItsLargestTermNeeds) {
  const auto sum = [&](const std::vector<Term>& terms) {
    const auto& table = gradients->open(0);
    for (Term term : terms) {
      // The largest term of a tensor comes from one rank alone.
      if (world().rank() != term.tensor) term.value = 0;
      Accumulator element = table[term.tensor];
      element.sums += term.element;
      tuned_kernels().add_terms(space(), {{&term.value}, {{1, element}}});
    }
    gradients->close(0);
    return gradients->finish_step();
  };
  const std::vector<Term> terms{
      {0, count - 1, 0x3p40F}, {0, 0, 0x1p19F}, {1, 1, -0x4p40F}, {2, 0, 0x1p-44F}};
  start({.beta1 = 0, .epsilon = 0x1p80, .clip_norm = 0}, 0.0F);
  gradients->begin_step({}, 1);
  EXPECT_TRUE(sum(terms).fits_coarser_units);
  gradients->repeat_in_coarser_units();
  EXPECT_THAT(gradients->coarseness(), ElementsAre(23, 24, 0, 0, 0, 0));
  const GradientStore::Outcome outcome = sum(terms);
  EXPECT_FALSE(outcome.rejected);
  EXPECT_NEAR(outcome.norm, 0x5p40, 1);
  optimizer->start_update(0x1p80, outcome.norm);
  std::vector<float> wanted(total);
  wanted[0] = -0x1p19F;
  wanted[count - 1] = -0x3p40F;
  wanted[count + 1] = 0x4p40F;
  wanted[count + 3] = -0x1p-44F;
  EXPECT_EQ(saved(), wanted);

  for (const float hopeless : {NAN, -INFINITY, 0x1p64F}) {
    gradients->begin_step({}, 1);
    const GradientStore::Outcome refused = sum({{1, 0, hopeless}, {2, 0, 1e9F}});
    EXPECT_EQ(refused.rejected, 1);
    EXPECT_FALSE(refused.fits_coarser_units);
    gradients->discard_step();
  }
}

TEST_P(OneGroup, DecaysWeightsAsAdamWDoes) {
  start({.weight_decay = 0.1}, 1.0F);
  step(0.1, {{}});
  std::vector<float> wanted(total, 0.99F);
  wanted.back() = 1;
  EXPECT_EQ(saved(), wanted);
}

TEST_P(OneGroup, MasterWeightsKeepSmallUpdates) {
  start({}, 1.0F);
  for (int steps = 0; steps < 100; ++steps) {
    optimizer->finish_update();
    step(1e-4, {{{0, 0, 0.5F}}});
  }
  const float master = saved()[0];
  EXPECT_NEAR(master, 0.99, 1e-5);
  const std::array by_precision{master, 0.98828125F, 0.990234375F};
  EXPECT_EQ(weights->acquire(0)[0].load(0, 0),
            by_precision.at(static_cast<int>(std::get<0>(GetParam()))));
}

TEST_P(OneGroup, DigestSeesOneBitOfOneWeight) {
  start(plain_descent(0), 1.0F);
  step(1e9, {{}});
  EXPECT_EQ(optimizer->finish_update(), loaded_digest);
  step(1e9, {{{0, count - 1, 0x1p-24F}}});
  EXPECT_EQ(optimizer->finish_update() != loaded_digest, world().rank() == 2);
  EXPECT_EQ(saved()[count - 1], std::nextafter(1.0F, 0.0F));
}

using OneGroupResumed = OneGroup;

TEST_P(OneGroupResumed, KeepsTheSmallUpdatesOfItsMasterWeights) {
  std::mutex mutex;
  std::map<std::tuple<std::string, TensorId, Index>, std::vector<std::byte>> stored;
  const auto store = [&](const State& state, const Piece& piece,
                         std::span<const std::byte> values) {
    const std::lock_guard lock(mutex);
    stored[{state.name, piece.tensor, piece.first}].assign(values.begin(), values.end());
  };
  const auto resume = [&] {
    transfer->start_save({[] {}, store, [] {}});
    transfer->finish_save();
    const Index updates = optimizer->updates();
    start({}, 7.0F);
    transfer->restore([&](const State& state, const Piece& piece, std::span<std::byte> values) {
      std::ranges::copy(stored.at({state.name, piece.tensor, piece.first}), values.begin());
    });
    optimizer->set_updates(updates);
  };
  const auto train = [&](bool resumes) {
    start({}, 1.0F);
    for (int steps = 1; steps <= 100; ++steps) {
      step(1e-4, {{{0, 0, 0.5F}, {0, count - 1, 0.001F * static_cast<float>(steps)}}});
      optimizer->finish_update();
      if (resumes && steps % 10 == 0) resume();
    }
    return saved();
  };
  const std::vector<float> unbroken = train(false);
  EXPECT_NEAR(unbroken[0], 0.99, 1e-5);
  EXPECT_EQ(train(true), unbroken);
}

INSTANTIATE_TEST_SUITE_P(FourRanks, OneGroupResumed,
                         testing::Values(std::tuple(DType::bf16, Tier::device, Tier::device)));
INSTANTIATE_TEST_SUITE_P(FourRanksInFp16, OneGroup,
                         testing::Values(std::tuple(DType::fp16, Tier::host, Tier::disk)));
INSTANTIATE_TEST_SUITE_P(FourRanks, OneGroup,
                         testing::Combine(testing::Values(DType::fp32, DType::bf16),
                                          testing::ValuesIn(all_tiers),
                                          testing::ValuesIn(all_tiers)));

}  // namespace
}  // namespace lockstep::test
