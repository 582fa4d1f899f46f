// Checkpoints that go wrong on the disk, or on the way there.
#include <cerrno>
#include <cstring>

#include "tests/support/planted.hpp"
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

class Damaged : public ResumableRun {
 protected:
  void save_steps_two_and_four(int ranks) {
    succeed(ranks, train({"--save-every=2", "--stop-after=4"}));
  }

  void expect_fallback(int ranks, const testing::Matcher<std::string>& cause) {
    EXPECT_THAT(error_of(run(program() + Words{"inspect", out}), 1), cause);
    const Outcome outcome = succeed(ranks, train({"--save-every=2", "--keep=1"}));
    EXPECT_THAT(outcome.messages, AllOf(HasSubstr("step 4 is damaged"), cause));
    EXPECT_EQ(outcome.results().at(0)["step"], 3);
    EXPECT_THAT(checkpoints(), ElementsAre("damaged-step-00000004", "step-00000006"));
    expect_unbroken_result();
  }
};

TEST_F(Damaged, AFlippedByteIsNamedAndKeptAndTheCheckpointBeforeIsUsed) {
  save_steps_two_and_four(2);
  const Path shard = checkpoint(4) / "shard-00001.h5";
  flip_byte(shard, static_cast<Index>(file_size(shard)) - 4096);
  expect_fallback(3, AllOf(HasSubstr(shard), HasSubstr("second_moment/model.")));
}

TEST_F(Damaged, AMissingShardIsNamed) {
  save_steps_two_and_four(2);
  remove(checkpoint(4) / "shard-00001.h5");
  EXPECT_THAT(error_of(run(program() + Words{"export", out, "--out", scratch / "model"}), 1),
              HasSubstr("shard-00001.h5 is missing"));
  expect_fallback(2, HasSubstr("shard-00001.h5 is missing"));
}

TEST_F(Damaged, WeightsAreNotExportedAndARunWithNoWholeCheckpointIsNotStartedOver) {
  save_steps_two_and_four(1);
  const Json manifest = read_json_object(checkpoint(4) / "manifest.json");
  flip_byte(checkpoint(4) / "shard-00000.h5", manifest["shards"][0]["header_bytes"]);
  resize_file(checkpoint(2) / "shard-00000.h5", 100'000);
  const auto before = contents();
  EXPECT_THAT(error_of(run(program() + Words{"export", out, "--out", out / "export"}), 1),
              HasSubstr("master/model.embed_tokens.weight: expected the checksum"));
  EXPECT_THAT(error_of(run(program(2) + train()), 1),
              AllOf(HasSubstr("no checkpoint of this run is whole"), HasSubstr(checkpoint(4))));
  EXPECT_TRUE(contents() == before);
}

TEST_F(Damaged, AReadThatFailsIsNoDamage) {
  save_steps_two_and_four(1);
  const auto before = contents();
  for (const auto& [rank, number] : {std::pair{0, EIO}, {1, ESTALE}, {0, ENOMEM}, {0, EACCES}}) {
    const std::string fault = "unreadable " + std::to_string(rank) + " " + std::to_string(number);
    EXPECT_THAT(error_of(run_with_fault(fault, rank + 1, train()), 1),
                AllOf(HasSubstr(checkpoint(4)), HasSubstr(std::strerror(number))));
    EXPECT_TRUE(contents() == before);
  }
  EXPECT_EQ(succeed(1, train()).results().at(0)["step"], 5);
}

TEST_F(Damaged, ANewerFormatIsRefusedAndNotPassedOver) {
  save_steps_two_and_four(1);
  Json manifest = read_json_object(checkpoint(4) / "manifest.json");
  manifest["format_version"] = 3;
  replace_file(checkpoint(4) / "manifest.json", manifest.dump());
  const auto before = contents();
  for (const Words& command : {program(2) + train(), program() + Words{"inspect", out}}) {
    EXPECT_THAT(error_of(run(command), 2), HasSubstr("format version up to 2, found 3"));
  }
  EXPECT_TRUE(contents() == before);
}

TEST_F(Damaged, ASaveThatFailsOnOneRankEndsAllAndSparesTheOnlyCheckpoint) {
  // MPI's own files must fit under the limit, so the model is larger than they are.
  const Words large{"--model",          scratch.copy_model("tied", {{"vocab_size", 30'000}}),
                    "--init=random",    "--global-batch=1",
                    "--eval-every=100", "--save-every=1",
                    "--keep=1"};
  succeed(1, train(large) + Words{"--stop-after=1"});
  const Words limited = Words{":", "-n", "1", "prlimit", "--fsize=5000000"} + program();
  const Outcome outcome =
      run(Words{LOCKSTEP_MPIEXEC, "-n", "1"} + program() + train(large) + limited + train(large));
  EXPECT_THAT(error_of(outcome, 1), AllOf(HasSubstr("checkpoint of step 2"), HasSubstr(out),
                                          HasSubstr("shard-00001.h5: File too large")));
  EXPECT_THAT(checkpoints(), ElementsAre("step-00000001"));
  succeed(1, {"inspect", out});
}

/// Runs with `--out` on a small file system, which they leave a copy of.
class DamagedOnASmallDisk : public ResumableRun {
 protected:
  void SetUp() override {
    create_directory(disk);
    if (run(own_mounts + Words{"mount", "-t", "tmpfs", "none", disk}).exit_code != 0) {
      GTEST_SKIP() << "no right to mount a small file system";
    }
  }

  Outcome train_on(const std::string& size, const Words& options, const Words& kernel = {}) const {
    const char* script = R"(
      mount -t tmpfs -o "size=$1" none "$0" || exit 9
      shift
      "$@" --out "$0/run"
      status=$?
      [ ! -e "$0/run" ] || cp -r "$0/run" "$0/.."
      exit $status)";
    remove_all(out);
    return run(own_mounts + Words{"sh", "-c", script, disk, size} + kernel + program() +
               Words{"train", "--config", config} + options);
  }

  Words own_mounts{"unshare", "--map-root-user", "--mount"};
  Path disk = scratch / "disk";
};

// A checkpoint takes 612 KiB, and the model 180.
TEST_F(DamagedOnASmallDisk, TooLittleRoomIsRefusedBeforeTheFirstStep) {
  for (const auto& [size, options] : {std::pair{"1500k", Words{}},
                                      {"900k", {"--keep=1"}},
                                      {"700k", {"--save-every=100"}},
                                      {"100k", {"--save-every=never"}}}) {
    const Outcome outcome = train_on(size, options);
    EXPECT_THAT(error_of(outcome, 2), AllOf(HasSubstr(disk), HasSubstr("free disk space")));
    EXPECT_EQ(outcome.output, "");
    EXPECT_FALSE(exists(out));
  }
  EXPECT_EQ(train_on("1500k", {"--save-every=1", "--keep=1"}).exit_code, 0);
  EXPECT_EQ(train_on("900k", {"--save-every=100"}).exit_code, 0);
  EXPECT_EQ(train_on("300k", {"--save-every=never"}).exit_code, 0);
}

TEST_F(DamagedOnASmallDisk, TheBaseOfAQuantisedAdapterNeedsRoomToo) {
  const Words qlora{"--quantize=nf4", "--lora-rank=1", "--save-every=never"};
  EXPECT_THAT(error_of(train_on("150k", qlora), 2), HasSubstr("or with --export-base never"));
  EXPECT_EQ(train_on("150k", qlora + Words{"--export-base=never"}).exit_code, 0);
  EXPECT_EQ(train_on("350k", qlora).exit_code, 0);
}

TEST_F(DamagedOnASmallDisk, AFullDiskEndsTheRunAndSparesItsCheckpoints) {
  // With no fallocate, the fourth fails halfway.
  for (const Words& kernel : {Words{}, Words{LOCKSTEP_PLAIN_IO}}) {
    const Outcome outcome = train_on("2300k", {"--save-every=1"}, kernel);
    EXPECT_THAT(outcome.messages, HasSubstr("has room for 3 of up to 6 checkpoints"));
    EXPECT_THAT(error_of(outcome, 1), AllOf(HasSubstr(disk), HasSubstr("No space left on device")));
    EXPECT_THAT(checkpoints(), ElementsAre("step-00000001", "step-00000002", "step-00000003"));
  }
  succeed(1, train());
  expect_unbroken_result();
}

TEST_F(DamagedOnASmallDisk, TheModelIsWrittenAlthoughTheLastCheckpointIsNot) {
  const Words recipe{"--steps=4", "--save-every=1"};
  EXPECT_THAT(error_of(train_on("2300k", recipe), 1), HasSubstr("checkpoint of step 4 failed"));
  expect_unbroken_result({"--steps=4"});
}

TEST_F(DamagedOnASmallDisk, AnOutThatOneRankCannotSeeIsRefused) {
  const Words command{"train", "--config", config, "--out", disk / "run"};
  const Words elsewhere =
      own_mounts + Words{"sh", "-c", R"(mount -t tmpfs none "$0" && exec "$@")", disk};
  const Outcome outcome =
      run(Words{"env", "OMPI_MCA_btl=self,tcp", LOCKSTEP_MPIEXEC, "-n", "1"} + program() + command +
          Words{":", "-n", "1"} + elsewhere + program() + command);
  EXPECT_THAT(error_of(outcome, 2), HasSubstr("a file system that all nodes share"));
  EXPECT_THAT(names_in(disk / "run"), ElementsAre());
}

}  // namespace
}  // namespace lockstep::test
