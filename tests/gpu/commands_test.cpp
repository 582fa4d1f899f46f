// The CUDA build's program as users run it, on simulated GPUs.
#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

using testing::ContainsRegex;
using testing::Not;

class SimulatedProgram : public testing::Test {
 protected:
  /// Starts a rank for each list of GPUs.
  static Outcome on(const Words& gpus_by_rank, const Words& arguments,
                    const char* built = LOCKSTEP_SIMULATED_PROGRAM) {
    Words command{LOCKSTEP_MPIEXEC};
    for (const std::string& gpus : gpus_by_rank) {
      command = command + Words{"-n", "1", "env", "SIMULATED_GPUS=" + gpus, built} + arguments;
      command.emplace_back(":");
    }
    command.pop_back();
    return run(gpus_by_rank.size() == 1 ? Words(command.begin() + 3, command.end()) : command);
  }

  Words train(const std::string& out) const {
    return {"train",     "--model",          fixture("aligned"), "--data", fixture("rows.jsonl"),
            "--steps=3", "--global-batch=3", "--threads=1",      "--out",  scratch / out};
  }

  Scratch scratch;
};

TEST_F(SimulatedProgram, BindsRanksHoweverTheySeeTheGpus) {
  const std::vector<Json> wanted = on({"0:90:132"}, train("one")).results();
  ASSERT_EQ(wanted.size(), 3U);

  const Outcome each_its_own = on({"5:90:132", "4:90:132"}, train("own") + Words{"--zero=3"});
  EXPECT_EQ(each_its_own.results(), wanted);
  EXPECT_THAT(each_its_own.messages,
              AllOf(ContainsRegex("rank 0: host [^,]+, GPU 0 at fade:05:00.0: Simulated GPU "
                                  "\\(sm_90, 132 SMs\\), cores [-0-9,]+, NUMA node unknown"),
                    ContainsRegex("rank 1: [^,]+, GPU 0 at fade:04"), HasSubstr("of 77.00 GiB"),
                    Not(HasSubstr("through MPI"))));

  const Outcome all_in_any_order =
      on({"1:90:132,0:90:132,7:86:20", "7:86:20,0:90:132,1:90:132"}, train("all"));
  EXPECT_EQ(all_in_any_order.results(), wanted);
  EXPECT_THAT(all_in_any_order.messages, AllOf(ContainsRegex("rank 0: [^,]+, GPU 1 at fade:00"),
                                               ContainsRegex("rank 1: [^,]+, GPU 2 at fade:01"),
                                               Not(HasSubstr("through MPI"))));

  const Outcome shared = on({"0:90:132", "1:90:132", "0:90:132"}, train("shared"));
  EXPECT_EQ(shared.results(), wanted);
  EXPECT_THAT(shared.messages, HasSubstr("ranks share a GPU"));
}

// The simulated NCCL would end each of these jobs, as the real one does.
TEST_F(SimulatedProgram, TrainsOnGpusThatNcclCannotConnect) {
  const Words one_step{"--stop-after=1"};
  const std::vector<Json> wanted = on({"0:90:132"}, train("one") + one_step).results();
  ASSERT_EQ(wanted.size(), 1U);
  const auto messages_on = [&](const Words& gpus, const std::string& out) {
    const Outcome outcome = on(gpus, train(out) + one_step);
    EXPECT_EQ(outcome.results(), wanted) << outcome.messages;
    return outcome.messages;
  };
  EXPECT_THAT(messages_on({"only 0:90:132", "only 1:90:132"}, "fenced"),
              AllOf(HasSubstr("may not open each other's GPUs"), HasSubstr("--gpus-per-node")));
  // A slice has 10 GiB, of which NVIDIA's libraries are allowed one.
  EXPECT_THAT(messages_on({"0:90:132/1", "0:90:132/2"}, "slices"),
              AllOf(HasSubstr("ranks are on MIG slices"),
                    HasSubstr("of 9.00 GiB (the GPU's free memory)")));
  EXPECT_THAT(messages_on({"0:90:132/1", "0:90:132/1"}, "slice"),
              AllOf(HasSubstr("ranks share a MIG slice"),
                    HasSubstr("of 4.00 GiB (the GPU's free memory, divided among 2 ranks)")));
}

TEST_F(SimulatedProgram, ChecksItselfAndTracesADivergence) {
  const Words gpus{"0:90:132", "1:90:132"};
  const Words checks{"--zero=1", "--check-every=1", "--spot-check-every=2", "--trace=2"};
  const Outcome checked = on(gpus, train("run") + checks);
  EXPECT_EQ(checked.exit_code, 0) << checked.messages;
  EXPECT_TRUE(read_lines(scratch / "run/metrics.jsonl").at(0)["mfu"].is_null());
  EXPECT_EQ(on({gpus[0]}, {"verify", "--replay", scratch / "run", "--threads=1"}).exit_code, 0);

  Words verify = train("unused") + Words{"--zero=3", "--offload-optimizer=host"};
  verify.front() = "verify";
  EXPECT_EQ(on(gpus, verify).results().at(0)["agree"], true);
  EXPECT_THAT(error_of(on(gpus, train("wild") + Words{"--lr=1e30"}), 3),
              AllOf(HasSubstr("The first bad value is in"), HasSubstr("Step 1 is saved")));
}

TEST_F(SimulatedProgram, RefusesGpusOfTwoKindsUnlessThePromiseIsWaived) {
  const Words gpus{"0:90:132", "1:90:114"};
  EXPECT_THAT(error_of(on(gpus, train("run")), 2),
              AllOf(HasSubstr("132 SMs"), HasSubstr("114 SMs"), HasSubstr("--allow-mixed")));
  EXPECT_FALSE(exists(scratch / "run"));
  const Outcome waived = on(gpus, train("run") + Words{"--allow-mixed-processors", "true"});
  EXPECT_EQ(waived.results().size(), 3U);
  EXPECT_THAT(waived.messages, HasSubstr("the bits depend on the layout"));
}

TEST_F(SimulatedProgram, SaysWhatToDoWithoutAFittingGpu) {
  for (const auto& [gpus, advice] : {std::pair{"no-driver", "no NVIDIA driver; run on a GPU node"},
                                     {"old-driver", "the NVIDIA driver supports only 11.4"},
                                     {"", "no GPU is visible"},
                                     {"0:80:108", "KOKKOS_ARCH=AMPERE80 modules/build.sh cuda"},
                                     {"0:70:80", "and with CUDA 12"}}) {
    EXPECT_THAT(error_of(on({gpus}, train("run")), 1), HasSubstr(advice));
  }
  EXPECT_THAT(error_of(on({"0:90:132", ""}, train("run")), 1), HasSubstr("on rank 1: no GPU"));
  EXPECT_FALSE(exists(scratch / "run"));
}

TEST_F(SimulatedProgram, OnAV100TrainsInFp16AndRefusesBf16) {
  const char* for_volta = LOCKSTEP_SIMULATED_VOLTA_PROGRAM;
  EXPECT_THAT(error_of(on({"0:70:80"}, train("run") + Words{"--precision=bf16"}, for_volta), 2),
              HasSubstr("bf16 needs an A100 or later"));
  const Outcome by_default = on({"0:70:80"}, train("run"), for_volta);
  EXPECT_EQ(by_default.results().size(), 3U);
  EXPECT_THAT(by_default.messages, HasSubstr("in fp16"));
}

TEST_F(SimulatedProgram, ACpuBuildPlansWhatTheGpuAllocates) {
  Words options = train("run") + Words{"--micro-batch=3", "--offload-optimizer=host"};
  ASSERT_EQ(on({"0:90:132"}, options).exit_code, 0);
  options.front() = "plan";
  const Json plan = Json::parse(succeed(1, options + Words{"--device=cuda", "--json=true"}).output);
  const Json resources = read_json_object(scratch / "run/resources.json");
  EXPECT_EQ(plan.at("arenas"), resources.at("arenas"));
}

TEST_F(SimulatedProgram, RegularSavesGetRoomForTheWholeState) {
  const Path model = scratch.copy_model("aligned", {{"vocab_size", 100'000}});
  const auto plan = [&](const Words& more) {
    const Words options{"plan",          "--model",          model,
                        "--device=cuda", "--host-memory=8G", "--json=true"};
    return Json::parse(succeed(1, options + more).output);
  };
  const Json saving = plan({});
  const Index state_bytes = 12 * saving["parameters"].get<Index>();
  EXPECT_GE(saving["arenas"]["host"]["save_buffer"], state_bytes);
  EXPECT_LT(plan({"--save-every=never"})["arenas"]["host"]["save_buffer"], state_bytes / 2);
}

TEST_F(SimulatedProgram, ResumesWithEqualBitsAndTradesCheckpointsWithACpu) {
  const Words fp32{"--precision=fp32"};
  const std::vector<Json> wanted = on({"0:90:132"}, train("unbroken") + fp32).results();
  ASSERT_EQ(wanted.size(), 3U);
  on({"0:90:132", "1:90:132"}, train("run") + fp32 + Words{"--zero=3", "--stop-after=1"});
  EXPECT_THAT(
      on({"0:90:132"}, train("run") + Words{"--precision=fp32", "--stop-after=2"}).results(),
      ElementsAre(wanted[1]));

  const Outcome on_cpu = succeed(1, train("run") + fp32);
  EXPECT_THAT(on_cpu.messages, HasSubstr("the bits follow the new processor"));
  EXPECT_NEAR(on_cpu.results().at(0)["loss"], wanted[2]["loss"], 1e-4);
  succeed(1, train("back") + fp32 + Words{"--stop-after=2"});
  const Outcome on_gpu = on({"0:90:132"}, train("back") + fp32);
  EXPECT_THAT(on_gpu.messages, HasSubstr("the bits follow the new processor"));
  EXPECT_NEAR(on_gpu.results().at(0)["loss"], wanted[2]["loss"], 1e-4);
}

}  // namespace
}  // namespace lockstep::test
