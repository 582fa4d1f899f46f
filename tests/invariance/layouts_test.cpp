// Every layout of the ranks that this program is started on, against one plain rank.
#include "parallel/comm/staged_collectives.hpp"
#include "tests/support/baseline.hpp"

namespace lockstep::test {
namespace {

class Invariance : public testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  std::string model = std::get<0>(GetParam());
  Words precision{"--precision", std::get<1>(GetParam())};
};

// 23 rows make steps of 10 micro-batches, then of 2, which leaves most ranks without one.
Words uneven_steps() { return {"--global-batch=20", "--micro-batch=2", "--steps=3"}; }

TEST_P(Invariance, EveryStageShardSizeWaveAndRecomputation) {
  const Baseline baseline(fixture(model), precision + uneven_steps());
  for (Placement placement : shardings()) {
    for (const Index wave : {1, 3, 10}) {
      for (const Recompute recompute :
           {wave == 3 ? Recompute::selective : Recompute::none, Recompute::full}) {
        placement.wave = wave;
        placement.recompute = recompute;
        placement.compact_gradients =
            wave == 10 && (recompute == Recompute::none) == (placement.zero != 2);
        placement.compact_weights = recompute == Recompute::full;
        baseline.expect_match(placement);
      }
    }
  }
}

TEST_P(Invariance, DelayedTransfersAndPoisonedBuffers) {
  const Baseline baseline(fixture(model), precision + uneven_steps() + Words{"--init=random"});
  std::uint64_t seed = 0;
  for (Placement placement : shardings()) {
    placement.stress = Stress{++seed};
    placement.recompute = static_cast<Recompute>(seed % 3);
    baseline.expect_match(placement);
  }
}

TEST_P(Invariance, PortableKernels) {
  Baseline(fixture(model), precision + Words{"--global-batch=5", "--steps=2"}, portable_kernels())
      .expect_match({3, world().size(), 2, Recompute::full, {}, Stress{1}});
}

TEST_P(Invariance, CollectivesStagedInManyPieces) {
  const Baseline baseline(fixture(model), precision + Words{"--global-batch=7", "--steps=2"});
  const auto staged = [](const Topology& topology) {
    return std::make_unique<StagedCollectives>(topology, 50'000);
  };
  for (const Placement& placement : {Placement{}, Placement{3, world().size()}}) {
    EXPECT_TRUE(baseline.matches({.placement = placement, .collectives = staged}));
  }
}

INSTANTIATE_TEST_SUITE_P(Llama, Invariance,
                         testing::Combine(testing::ValuesIn(distinct_models()),
                                          testing::Values("fp32", "bf16")),
                         [](const auto& given) {
                           return std::get<0>(given.param) + "_" + std::get<1>(given.param);
                         });

TEST(InvarianceOverTime, HundredSteps) {
  Baseline(fixture("tied"),
           {"--global-batch=9", "--steps=100", "--lr-schedule=cosine", "--warmup-steps=5"})
      .expect_match({3, world().size(), 2, Recompute::full});
}

/// Adds the ranks' gradients in fp32, as other trainers do.
class FloatSums : public StagedCollectives {
 public:
  explicit FloatSums(const Topology& topology)
      : StagedCollectives(topology), ranks_(topology.data) {}

  void sum_replicas(std::span<Fixed> on_device) override {
    std::vector<Fixed> shard(on_device.size());
    link_.copy(on_device.data(), shard.data(), std::ssize(std::as_bytes(on_device)));
    std::vector<float> all(shard.size() * ranks_.size());
    std::ranges::transform(shard, &all[shard.size() * ranks_.rank()], from_fixed);
    ranks_.gather_parts(std::as_writable_bytes(std::span(all)));
    for (std::size_t i = shard.size(); i < all.size(); ++i) all[i % shard.size()] += all[i];
    std::ranges::transform(std::span(all).first(shard.size()), shard.begin(), to_fixed);
    link_.copy(shard.data(), on_device.data(), std::ssize(std::as_bytes(on_device)));
  }

 private:
  const Communicator& ranks_;
  DeviceLink link_;
};

/// Returns from each gather before its data has come, as if the wait for it were missing.
class LateGathers : public StagedCollectives {
 public:
  using StagedCollectives::StagedCollectives;

  void gather_shards(std::span<std::byte> group, Among among) override {
    StagedCollectives::gather_shards(std::exchange(late_, group), among);
  }

 private:
  std::span<std::byte> late_;
};

TEST(InvarianceControl, AMissingWaitFails) {
  if (world().size() == 1) GTEST_SKIP() << "one rank gathers nothing";
  const Baseline baseline(fixture("tied"), uneven_steps());
  const auto late = [](const Topology& topology) {
    return std::make_unique<LateGathers>(topology);
  };
  const Placement stressed{3, world().size(), 1, Recompute::none, {}, Stress{1}};
  EXPECT_THROW(baseline.matches({.placement = stressed, .collectives = late}), AgreedError);
}

TEST(InvarianceControl, AFloatingPointReductionFails) {
  if (world().size() == 1) GTEST_SKIP() << "one rank reduces nothing";
  const auto float_sums = [](const Topology& topology) {
    return std::make_unique<FloatSums>(topology);
  };
  EXPECT_FALSE(Baseline(fixture("tied"), uneven_steps()).matches({.collectives = float_sums}));
}

}  // namespace
}  // namespace lockstep::test
