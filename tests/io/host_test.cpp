#include "io/host.hpp"

#include "tests/support/files.hpp"

namespace lockstep::test {
namespace {

/// A made-up /proc and /sys with 64 GiB available.
class MemoryLimits : public testing::Test {
 protected:
  MemoryLimits() { put("proc/meminfo", "MemTotal: 99999999 kB\nMemAvailable:   67108864 kB\n"); }

  void put(const std::string& name, const std::string& contents) const {
    create_directories((scratch / name).parent_path());
    scratch.write(name, contents);
  }
  MemoryLimit limit() const { return node_memory_limit(scratch / "").value(); }

  Scratch scratch;
};

TEST_F(MemoryLimits, WithNoCgroupIsTheAvailableMemory) {
  EXPECT_EQ(limit().bytes, Index{64} << 30);
  EXPECT_FALSE(node_memory_limit(scratch / "nothing"));
}

TEST_F(MemoryLimits, IsThatOfTheJobAboveTheTask) {
  put("proc/self/cgroup", "0::/slurm/job_7/step_0/task_1\n");
  put("proc/self/mountinfo", "35 24 0:30 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw\n");
  put("sys/fs/cgroup/slurm/job_7/memory.max", "8589934592\n");
  put("sys/fs/cgroup/slurm/job_7/step_0/task_1/memory.max", "max\n");
  put("sys/fs/cgroup/slurm/job_8/memory.max", "1000\n");
  EXPECT_EQ(limit().bytes, Index{8} << 30);
  EXPECT_EQ(limit().source, "the cgroup's limit");
}

TEST_F(MemoryLimits, FollowsVersionOneIntoAContainer) {
  put("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/abc/inner\n0::/\n");
  put("proc/self/mountinfo",
      "39 36 0:35 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n"
      "40 36 0:36 /docker/abc /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(limit().bytes, Index{64} << 30);
  put("sys/fs/cgroup/memory/inner/memory.limit_in_bytes", "2147483648\n");
  EXPECT_EQ(limit().bytes, Index{2} << 30);
}

TEST(FileSystem, KnowsMemoryAndNetworks) {
  EXPECT_EQ(FileSystem::of("/dev/shm/not-there-yet").value().kind, FileSystem::Kind::memory);
  EXPECT_FALSE(FileSystem::of("/dev/shm/not/there"));
  EXPECT_EQ(FileSystem::of_type(0x6969).kind, FileSystem::Kind::network);
  EXPECT_EQ(FileSystem::of_type(0x0bd00bd0).name, "Lustre");
  EXPECT_EQ(FileSystem::of_type(0xef53).kind, FileSystem::Kind::local);
}

}  // namespace
}  // namespace lockstep::test
