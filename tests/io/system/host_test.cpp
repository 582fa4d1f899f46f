#include "io/system/host.hpp"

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
  MemoryLimit limit(Index held = 0) const { return node_memory_limit(held, scratch / "").value(); }

  Scratch scratch;
};

TEST_F(MemoryLimits, WithNoCgroupIsTheAvailableMemory) {
  EXPECT_EQ(limit().bytes, Index{64} << 30);
  EXPECT_FALSE(node_memory_limit(0, scratch / "nothing"));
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

TEST_F(MemoryLimits, LeavesOutWhatOthersUseButNoCacheAndNothingOfItsOwn) {
  const auto mebibytes = [](Index count) { return std::to_string(count << 20) + "\n"; };
  put("proc/self/cgroup", "0::/job/task\n");
  put("proc/self/mountinfo", "35 24 0:30 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw\n");
  put("sys/fs/cgroup/job/task/memory.high", mebibytes(700));
  put("sys/fs/cgroup/job/task/memory.current", mebibytes(30));
  put("sys/fs/cgroup/job/memory.max", mebibytes(1000));
  put("sys/fs/cgroup/job/memory.current", mebibytes(990));
  put("sys/fs/cgroup/job/memory.stat", "anon " + mebibytes(330) + "file " + mebibytes(650) +
                                           "shmem " + mebibytes(100) + "inactive_file " +
                                           mebibytes(500) + "active_file " + mebibytes(50) +
                                           "slab_reclaimable " + mebibytes(10));
  EXPECT_EQ(limit(30 << 20).bytes, 600 << 20);
  EXPECT_EQ(limit(30 << 20).source, "the cgroup's limit less 400 MiB in other use");
  put("sys/fs/cgroup/job/memory.max", "max\n");
  EXPECT_EQ(limit(30 << 20).bytes, 700 << 20);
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
  put("sys/fs/cgroup/memory/inner/memory.usage_in_bytes", "9000\n");
  put("sys/fs/cgroup/memory/inner/memory.stat",
      "active_file 1\ntotal_active_file 2000\ntotal_inactive_file 3000\n");
  EXPECT_EQ(limit().bytes, (Index{2} << 30) - 4000);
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
