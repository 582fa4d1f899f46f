#include "app/watch/bottleneck.hpp"

#include "parallel/planning/peak_rate.hpp"
#include "tests/support/files.hpp"

namespace lockstep::test {
namespace {

std::string verdict_on(Spent wait, double share, const Placement& placement,
                       Index micro_batches = 8) {
  JobTimes times{{}, {{"rank 0", 100, 1}, {"rank 1", 200, 2}}, placement, micro_batches};
  times.spent[Spent::compute] = 1 - share;
  times.spent[wait] = share;
  return describe_bottleneck(times);
}

TEST(Bottleneck, NamesAnOptionThatTheLayoutCanStillChange) {
  const Placement far{3, 2, 1, Recompute::full, {Tier::disk, Tier::host}};
  EXPECT_THAT(verdict_on(Spent::disk, 0.09, far), HasSubstr("computing; try --recompute none"));
  EXPECT_THAT(verdict_on(Spent::disk, 0.3, far),
              AllOf(HasSubstr("the disk; try --wave 4"), HasSubstr("--offload-optimizer host"),
                    testing::Not(HasSubstr("params"))));
  EXPECT_THAT(verdict_on(Spent::copies, 0.3, far, 2), HasSubstr("try --offload-params none"));
  EXPECT_THAT(verdict_on(Spent::collectives, 0.3, far), HasSubstr("--zero 2"));
  EXPECT_THAT(verdict_on(Spent::collectives, 0.3, {}), HasSubstr("try --zero 1"));
}

TEST(Bottleneck, ARankWithMoreToDoIsNotCalledSlow) {
  EXPECT_THAT(verdict_on(Spent::slowest_rank, 0.3, {}, 3),
              HasSubstr("rank 1, since 3 micro-batches do not divide among 2 ranks"));
  EXPECT_THAT(verdict_on(Spent::slowest_rank, 0.3, {}, 1),
              HasSubstr("share them with --chunk-tokens"));
  JobTimes times{{}, {{"rank 0", 100, 1}, {"rank 1", 200, 2}}, {}, 4, true};
  times.spent[Spent::slowest_rank] = 1;
  EXPECT_THAT(describe_bottleneck(times),
              AllOf(HasSubstr("up to 4 micro-batches"), HasSubstr("--micro-batch-tokens")));
}

TEST(PeakRate, FollowsTheCardAndThePrecision) {
  EXPECT_EQ(gpu_peak_flops("NVIDIA H100 80GB HBM3 (sm_90, 132 SMs)", DType::bf16), 989e12);
  EXPECT_EQ(gpu_peak_flops("NVIDIA H100 PCIe (sm_90, 114 SMs)", DType::fp32), 51e12);
  EXPECT_EQ(gpu_peak_flops("NVIDIA A100-SXM4-40GB MIG 1g.5gb", DType::bf16), std::nullopt);
  EXPECT_EQ(gpu_peak_flops("NVIDIA A10", DType::bf16), std::nullopt);
}

}  // namespace
}  // namespace lockstep::test
