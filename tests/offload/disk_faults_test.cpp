// The disk of one rank fails in the middle of a run. Each fault is made in the kernel, by changing
// the rank's own offload file under it.
#include <fcntl.h>
#include <unistd.h>

#include "tests/support/session.hpp"

namespace lockstep::test {
namespace {

int descriptor_in(const Path& folder) {
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    if (read_symlink(entry, closed).parent_path() == canonical(folder)) {
      return std::stoi(entry.path().filename());
    }
  }
  throw Error("no open file in " + folder.string());
}

void replace_with(const char* path, int descriptor) {
  const int other = open(path, O_RDWR);
  ASSERT_EQ(dup2(other, descriptor), descriptor);
  close(other);
}

struct Fault {
  const char* name;
  void (*cause)(int descriptor);
  Homes homes;
  const char* message;
};

constexpr Homes all_on_disk{Tier::disk, Tier::disk, Tier::disk};

const auto faults = std::to_array<Fault>({
    {"Full",
     [](int file) { replace_with("/dev/full", file); },
     {.activations = Tier::disk},
     "No space left on device"},
    {"ShortRead",
     [](int file) { ASSERT_EQ(ftruncate(file, 100), 0); },
     {.weights = Tier::disk},
     "a short read"},
    // The lowest addresses of a process are never mapped.
    {"InputOutput", [](int file) { replace_with("/proc/self/mem", file); }, all_on_disk,
     "Input/output error"},
    {"Corrupted",
     [](int file) {
       const off_t size = lseek(file, 0, SEEK_END);
       ASSERT_TRUE(ftruncate(file, 0) == 0 && ftruncate(file, size) == 0);
     },
     {.optimizer = Tier::disk},
     "is not what was written"},
});

class DiskFault : public testing::TestWithParam<Fault> {
 protected:
  static void expect_stop(Session& session, const std::function<void()>& action) {
    if (world().rank() == 2) GetParam().cause(descriptor_in(session.offload_folder()));
    const std::string folder = world().broadcast(session.offload_folder(), 2);
    try {
      action();
      ADD_FAILURE() << "the run went on";
    } catch (const AgreedError& error) {
      EXPECT_THAT(error.what(),
                  AllOf(HasSubstr("on rank 2"), HasSubstr(folder), HasSubstr(GetParam().message)));
      EXPECT_EQ(error.code(), ExitCode::failed);
    }
  }

  Scratch scratch;
  Inputs inputs = read_inputs(
      scratch.copy_model("tied", {{"num_hidden_layers", 4}}),
      {"--data", fixture("rows.jsonl"), "--init=random", "--steps=1", "--precision=bf16"});
};

TEST_P(DiskFault, EndsTheNextStepOnAllRanksAndAllowsNoResult) {
  for (const int zero : {0, 3}) {
    Session session(world(), inputs,
                    {{zero, zero == 0 ? 1 : 4, 1, Recompute::none, GetParam().homes}});
    session.train();
    expect_stop(session, [&] { session.train(); });
    EXPECT_THROW(session.engine().digest(), AgreedError);
    EXPECT_THROW(session.mean_loss(), AgreedError);
    EXPECT_THROW(session.weights(), AgreedError);
  }
}

TEST_P(DiskFault, LeavesNoRowRankWaiting) {
  inputs.recipe.chunk_tokens = 3;
  Session session(world(), inputs,
                  {{.zero = 3, .shard_size = 4, .homes = GetParam().homes, .row_ranks = 2}});
  session.train();
  expect_stop(session, [&] { session.train(); });
  EXPECT_THROW(session.mean_loss(), AgreedError);
}

TEST_P(DiskFault, EndsASave) {
  if (GetParam().homes.optimizer != Tier::disk) GTEST_SKIP() << "the masters are not on disk";
  Session session(world(), inputs, {{1, 4, 1, Recompute::none, GetParam().homes}});
  expect_stop(session, [&] { session.weights(); });
}

INSTANTIATE_TEST_SUITE_P(FourRanks, DiskFault, testing::ValuesIn(faults),
                         [](const auto& given) { return given.param.name; });

}  // namespace
}  // namespace lockstep::test
