// The program ends before its first step if one simulated GPU fails the self-test.
#include <map>

#include "io/system/file.hpp"
#include "tests/support/planted.hpp"

namespace lockstep::test {
namespace {

using testing::ContainsRegex;

class SimulatedSelfTest : public testing::Test {
 protected:
  /// On two ranks, the second of which has the fault.
  Outcome train(const std::string& gpus, const std::string& fault, const Words& more) const {
    return run(Words{LOCKSTEP_MPIEXEC, "-n", "2", "env", "SIMULATED_GPUS=" + gpus} +
               planted(fault + " 1 0") +
               Words{LOCKSTEP_SIMULATED_PROGRAM, "train", "--model", fixture("tied"), "--data",
                     fixture("rows.jsonl"), "--steps=2", "--global-batch=2", "--threads=1", "--out",
                     scratch / "run"} +
               more);
  }

  std::map<Path, std::string> files_of_run() const {
    std::map<Path, std::string> files;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(scratch / "run")) {
      if (entry.is_regular_file()) files[entry.path()] = read_bytes(entry.path());
    }
    return files;
  }

  Scratch scratch;
};

TEST_F(SimulatedSelfTest, AGpuThatRoundsWronglyIsNamedAndTheRunStaysAsItWas) {
  const std::string gpus = "0:90:132,1:90:132";
  EXPECT_THAT(
      train(gpus, "none", {"--stop-after=1"}).messages,
      ContainsRegex("self-test: [0-9]+ kernels in [0-9]+ shapes and the collectives passed"));
  const auto before = files_of_run();
  const Outcome failed = train(gpus, "misround", {});
  EXPECT_THAT(
      error_of(failed, 1),
      AllOf(ContainsRegex("the self-test failed in the kernel adamw \\([0-9]+ weights in bf16"),
            ContainsRegex("rank 1: host [^,]+, GPU 1 at fade:01:00.0: Simulated GPU \\(sm_90")));
  EXPECT_EQ(failed.output, "");
  EXPECT_TRUE(files_of_run() == before);
}

TEST_F(SimulatedSelfTest, AWrongSumEndsANewRunBeforeItHasAFolder) {
  EXPECT_THAT(error_of(train("0:90:132", "garble", {"--zero=2"}), 1),
              HasSubstr("the self-test failed in the reduce-scatter of gradients"));
  EXPECT_FALSE(exists(scratch / "run"));
}

}  // namespace
}  // namespace lockstep::test
