// No rank and no resume may get other kernels from NVIDIA's libraries without a word.
#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

class SimulatedLibraries : public testing::Test {
 protected:
  Words train_with(const std::string& setting, const Words& more = {}) const {
    return Words{"env",
                 setting,
                 LOCKSTEP_SIMULATED_PROGRAM,
                 "train",
                 "--model",
                 fixture("aligned"),
                 "--data",
                 fixture("rows.jsonl"),
                 "--steps=2",
                 "--global-batch=2",
                 "--threads=1",
                 "--out",
                 scratch / "run"} +
           more;
  }

  Scratch scratch;
};

TEST_F(SimulatedLibraries, MustBeAlikeOnAllRanks) {
  for (const auto& [setting, named] :
       {std::pair{"SIMULATED_NVRTC=13.1", "NVRTC 13.1"},
        {"SIMULATED_CUDNN=91002", "cuDNN 9.10.2 (not used"},
        {"LOCKSTEP_CUDNN=off", "cuDNN off"},
        {"LOCKSTEP_CUDNN=0", "LOCKSTEP_CUDNN: expected on or off, found '0'"},
        {"NVIDIA_TF32_OVERRIDE=1", "NVIDIA_TF32_OVERRIDE=1"}}) {
    const Outcome outcome =
        run(Words{LOCKSTEP_MPIEXEC, "-n", "1"} + train_with("LOCKSTEP_CUDNN=on") +
            Words{":", "-n", "1"} + train_with(setting));
    EXPECT_THAT(error_of(outcome, 2), HasSubstr(named));
    EXPECT_FALSE(exists(scratch / "run"));
  }
}

TEST_F(SimulatedLibraries, AResumeSaysThatTheyChanged) {
  ASSERT_EQ(run(train_with("LOCKSTEP_CUDNN=on", {"--stop-after=1"})).results().size(), 1U);
  EXPECT_THAT(run(train_with("CUBLAS_EMULATE_SINGLE_PRECISION=1")).messages,
              HasSubstr("CUBLAS_EMULATE_SINGLE_PRECISION=1; from here on the bits follow"));
}

}  // namespace
}  // namespace lockstep::test
