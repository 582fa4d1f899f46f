#include <sys/syscall.h>
#include <unistd.h>

#include <set>
#include <thread>

#include "io/system/numa.hpp"
#include "model/core/random.hpp"
#include "parallel/comm/gpu_assignment.hpp"
#include "tests/support/files.hpp"

namespace lockstep::test {
namespace {

using Choices = std::vector<GpuChoice>;

TEST(GpuAssignment, DoesNotDependOnTheOrderThatARankSees) {
  EXPECT_THAT(assign_gpus({{{"c"}, {"a"}, {"b"}}, {{"a"}, {"b"}, {"c"}}, {{"b"}, {"c"}, {"a"}}}),
              ElementsAre("a", "b", "c"));
}

TEST(GpuAssignment, LeavesARankTheOnlyGpuThatItSees) {
  EXPECT_THAT(assign_gpus({{{"a"}, {"b"}, {"c"}}, {{"a"}, {"b"}}, {{"a"}}}),
              ElementsAre("c", "b", "a"));
}

TEST(GpuAssignment, PrefersNearGpusButNeverSharesForThem) {
  const Choices first_socket{{"a", true}, {"b", false}, {"c", false}};
  const Choices second_socket{{"a", false}, {"b", true}, {"c", false}};
  EXPECT_THAT(assign_gpus({second_socket, first_socket}), ElementsAre("b", "a"));
  EXPECT_THAT(assign_gpus({first_socket, first_socket, second_socket}), ElementsAre("a", "c", "b"));
}

TEST(GpuAssignment, SpreadsRanksThatMustShare) {
  EXPECT_THAT(assign_gpus(std::vector(5, Choices{{"a"}, {"b"}})),
              ElementsAre("a", "b", "a", "b", "a"));
}

TEST(GpuAssignment, FindsGpusOfTheirOwnWheneverThereIsAWay) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const RandomStream draws(seed);
    std::vector<Choices> choices(8);
    for (Index cell = 0; cell < 64; ++cell) {
      const Index rank = cell / 8;
      const bool is_the_way = cell % 8 == static_cast<Index>((3 * rank + seed) % 8);
      if (!is_the_way && draws.bits(cell) % 4 != 0) continue;
      choices[rank].push_back({std::to_string(cell % 8), draws.bits(64 + cell) % 2 == 0});
    }
    const std::vector<std::string> assigned = assign_gpus(choices);
    EXPECT_EQ(std::set(assigned.begin(), assigned.end()).size(), 8U);
    for (std::size_t rank = 0; rank < 8; ++rank) {
      EXPECT_EQ(std::ranges::count(choices[rank], assigned[rank], &GpuChoice::name), 1);
    }
  }
}

TEST(Numa, ReadsWhereADeviceIsAttached) {
  const Scratch scratch;
  scratch.write("0000:3b:00.0/numa_node", "1\n");
  scratch.write("0000:3b:00.0/local_cpulist", "2-4,7,10-11\n");
  scratch.write("0000:00:01.0/numa_node", "-1\n");
  const DeviceLocality found = DeviceLocality::of("0000:3b:00.0", scratch / "");
  EXPECT_EQ(found.numa_node, 1);
  EXPECT_THAT(found.processors, ElementsAre(2, 3, 4, 7, 10, 11));
  EXPECT_EQ(as_ranges(found.processors), "2-4,7,10-11");
  for (const char* silent : {"0000:00:01.0", "absent"}) {
    EXPECT_FALSE(DeviceLocality::of(silent, scratch / "").numa_node);
  }
}

TEST(Numa, SetsAPolicyOnlyWhereThereIsNone) {
  int policy = -1;
  if (syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, nullptr, 0UL) != 0 || policy != 0) {
    GTEST_SKIP() << "this process cannot choose its memory policy";
  }
  std::jthread([] {
    EXPECT_TRUE(prefer_memory_of(0));
    EXPECT_FALSE(prefer_memory_of(0));
  }).join();
}

}  // namespace
}  // namespace lockstep::test
