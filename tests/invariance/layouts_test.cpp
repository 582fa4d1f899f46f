// Every layout of the ranks that this program is started on, against one plain rank.
#include <fmt/core.h>

#include "tests/support/session.hpp"

namespace lockstep::test {
namespace {

/// Every number that a run reports, as bits, and on rank 0 every weight.
std::vector<std::uint64_t> bits_of_run(const Communicator& ranks, const Inputs& inputs,
                                       const Setup& setup) {
  Session session(ranks, inputs, setup);
  std::vector<std::uint64_t> bits;
  for (const StepResult& step : session.train()) {
    bits.insert(bits.end(), {bits_as<std::uint64_t>(step.loss),
                             bits_as<std::uint64_t>(step.gradient_norm), step.digest});
  }
  bits.push_back(bits_as<std::uint64_t>(session.mean_loss()));
  for (const auto& tensor : session.weights()) {
    for (const float weight : tensor.second) bits.push_back(bits_as<std::uint32_t>(weight));
  }
  return bits;
}

/// Runs a recipe on one plain rank, to compare other layouts with.
class Baseline {
 public:
  Baseline(const std::string& model, const Words& options, const Kernels& kernels = tuned_kernels())
      : inputs_(read_inputs(fixture(model), options + Words{"--data", fixture("rows.jsonl"),
                                                            "--lr=3e-3", "--weight-decay=0.1"})),
        kernels_(&kernels),
        bits_(bits_of_run(alone(), inputs_, {.kernels = kernels_})) {
    if (world().rank() != 0) bits_.resize(3 * inputs_.recipe.steps + 1);
  }

  bool matches(Setup setup) const {
    setup.kernels = kernels_;
    return bits_of_run(world(), inputs_, setup) == bits_;
  }

  void expect_match(const Placement& placement) const {
    EXPECT_TRUE(matches({placement}))
        << fmt::format("--zero {} --shard-size {} --wave {} recompute {}", placement.zero,
                       placement.shard_size, placement.wave, placement.recompute);
  }

 private:
  Inputs inputs_;
  const Kernels* kernels_;
  std::vector<std::uint64_t> bits_;
};

/// Every stage with every shard size.
std::vector<Placement> shardings() {
  std::vector<Placement> all{{}};
  for (int size = 1; size <= world().size(); ++size) {
    for (int zero = 1; zero <= 3 && world().size() % size == 0; ++zero) all.push_back({zero, size});
  }
  return all;
}

class Invariance : public testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  std::string model = std::get<0>(GetParam());
  Words precision{"--precision", std::get<1>(GetParam())};
};

// 23 rows make steps of 10 micro-batches, then of 2, which leaves most ranks without one.
Words uneven_steps() { return {"--global-batch=20", "--micro-batch=2", "--steps=3"}; }

TEST_P(Invariance, EveryStageShardSizeWaveAndRecomputation) {
  const Baseline baseline(model, precision + uneven_steps());
  for (Placement placement : shardings()) {
    for (const Index wave : {1, 3, 10}) {
      for (const bool recompute : {false, true}) {
        placement.wave = wave;
        placement.recompute = recompute;
        baseline.expect_match(placement);
      }
    }
  }
}

TEST_P(Invariance, DelayedTransfersAndPoisonedBuffers) {
  const Baseline baseline(model, precision + uneven_steps() + Words{"--init=random"});
  std::uint64_t seed = 0;
  for (Placement placement : shardings()) {
    placement.stress_seed = ++seed;
    placement.recompute = seed % 2 == 0;
    baseline.expect_match(placement);
  }
}

TEST_P(Invariance, PortableKernels) {
  Baseline(model, precision + Words{"--global-batch=5", "--steps=2"}, portable_kernels())
      .expect_match({3, world().size(), 2, true, 1});
}

INSTANTIATE_TEST_SUITE_P(Llama, Invariance,
                         testing::Combine(testing::Values("tied", "untied"),
                                          testing::Values("fp32", "bf16")),
                         [](const auto& given) {
                           return std::get<0>(given.param) + "_" + std::get<1>(given.param);
                         });

TEST(InvarianceOverTime, HundredSteps) {
  Baseline("tied", {"--global-batch=9", "--steps=100", "--lr-schedule=cosine", "--warmup-steps=5"})
      .expect_match({3, world().size(), 2, true});
}

/// Adds the ranks' gradients in fp32, as other trainers do.
class FloatSums : public MpiCollectives {
 public:
  explicit FloatSums(const Topology& topology) : MpiCollectives(topology), ranks_(topology.data) {}

  void sum_replicas(std::span<Fixed> shard) override {
    std::vector<float> all(shard.size() * ranks_.size());
    std::ranges::transform(shard, &all[shard.size() * ranks_.rank()], from_fixed);
    ranks_.gather_parts(std::as_writable_bytes(std::span(all)));
    for (std::size_t i = shard.size(); i < all.size(); ++i) all[i % shard.size()] += all[i];
    std::ranges::transform(std::span(all).first(shard.size()), shard.begin(), to_fixed);
  }

 private:
  const Communicator& ranks_;
};

/// Returns from each gather before its data has come, as if the wait for it were missing.
class LateGathers : public MpiCollectives {
 public:
  using MpiCollectives::MpiCollectives;

  void gather_shards(std::span<std::byte> group) override {
    MpiCollectives::gather_shards(std::exchange(late_, group));
  }

 private:
  std::span<std::byte> late_;
};

TEST(InvarianceControl, AMissingWaitFails) {
  if (world().size() == 1) GTEST_SKIP() << "one rank gathers nothing";
  const Baseline baseline("tied", uneven_steps());
  const auto late = [](const Topology& topology) {
    return std::make_unique<LateGathers>(topology);
  };
  const Placement stressed{3, world().size(), 1, false, 1};
  EXPECT_THROW(baseline.matches({.placement = stressed, .collectives = late}), AgreedError);
}

TEST(InvarianceControl, AFloatingPointReductionFails) {
  if (world().size() == 1) GTEST_SKIP() << "one rank reduces nothing";
  const auto float_sums = [](const Topology& topology) {
    return std::make_unique<FloatSums>(topology);
  };
  EXPECT_FALSE(Baseline("tied", uneven_steps()).matches({.collectives = float_sums}));
}

}  // namespace
}  // namespace lockstep::test
