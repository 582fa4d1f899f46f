// What only the simulated GPU can see or cause.
#include "tests/gpu/simulated/simulation.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/baseline.hpp"
#include "tests/support/operands.hpp"

namespace lockstep::test {
namespace {

using simulated::counts;

Words one_wave() {
  return {"--data",          fixture("rows.jsonl"), "--global-batch=4",
          "--micro-batch=2", "--steps=1",           "--precision=bf16"};
}

Index interruptions() { return counts.waits_of_the_launching_thread + counts.allocations; }

TEST(SimulatedWave, HasNoWaitForTheGpuAndNoAllocation) {
  static std::vector<Index> seen;
  // The last kernel of staging, and the last of the backward pass.
  Kernels watched = tuned_kernels();
  watched.rotary_table = [](const ExecSpace& space, auto... arguments) {
    tuned_kernels().rotary_table(space, arguments...);
    seen = {interruptions()};
  };
  watched.add_embedding_gradient = [](const ExecSpace& space, auto... arguments) {
    tuned_kernels().add_embedding_gradient(space, arguments...);
    seen.push_back(interruptions());
  };
  const Inputs inputs = read_inputs(fixture("aligned"), one_wave());
  for (const Tier tier : all_tiers) {
    Session(world(), inputs,
            {{3, world().size(), 2, Recompute::full, {tier, tier, tier}}, &watched})
        .train();
    ASSERT_GT(seen.size(), 1U);
    EXPECT_THAT(seen, testing::Each(seen.front())) << name_of(tier);
    EXPECT_GT(interruptions(), seen.back());
  }
}

TEST(SimulatedWave, JoinsProjectionsOfRoundSizes) {
  const auto calls = [](const char* model) {
    const Inputs inputs = read_inputs(fixture(model), one_wave());
    const Index before = counts.products;
    Session(alone(), inputs).train();
    return counts.products - before;
  };
  // Two micro-batches go through two blocks and the head, with three products to a projection.
  // At round sizes, two of each block's and one of the head's are fused, and so not the library's.
  EXPECT_THAT(calls("aligned"), 2 * (3 * (2 * 4 + 1) - (2 * 2 + 1)));
  EXPECT_THAT(calls("tied"), 2 * 3 * (2 * 7 + 1));
}

TEST(SimulatedControl, ACopyThatDoesNotWaitForTheKernelsFails) {
  const Baseline baseline(fixture("tied"), {"--global-batch=2", "--steps=2"});
  const test::Setup offloaded{{.homes = {.optimizer = Tier::host}}};
  EXPECT_TRUE(baseline.matches(offloaded));
  simulated::kernel_events_come_early = true;
  EXPECT_FALSE(baseline.matches(offloaded));
  simulated::kernel_events_come_early = false;
}

TEST(SimulatedControl, TheHostCannotReadDeviceMemory) {
  if (!simulated::allow_device_access(false))
    GTEST_SKIP() << "the processor has no protection keys";
  Operands make;
  // A system call reports the fault that would end the process.
  const int file = memfd_create("copy", 0);
  const float on_host = 1;
  EXPECT_EQ(write(file, &on_host, 1), 1);
  EXPECT_EQ(write(file, make.floats(1), 1), -1);
  close(file);
}

TEST(SimulatedNetwork, AFailureEndsTheWaitAndTheCommunicator) {
  if (world().size() == 1) GTEST_SKIP() << "one rank has no network";
  const Topology topology = Topology::create(world(), world().size());
  const std::unique_ptr<Collectives> collectives = native_collectives(topology);
  Operands make;
  const std::span sums(make.array(std::vector<Fixed>(world().size(), 1)), world().size());
  collectives->sum_into_shard(sums, Among::shards);
  EXPECT_EQ(downloaded(&sums[world().rank()], 1).front(), world().size());

  const Index aborts = counts.nccl_aborts;
  simulated::network_is_down = true;
  EXPECT_THAT(
      [&] { collectives->sum_into_shard(sums, Among::shards); },
      testing::ThrowsMessage<Error>(HasSubstr("NCCL cannot sum gradients: remote process")));
  simulated::network_is_down = false;
  EXPECT_EQ(counts.nccl_aborts, aborts + 1);
}

}  // namespace
}  // namespace lockstep::test
