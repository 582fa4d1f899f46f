// Signals, time limits, hangs and bad launches.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "tests/support/background.hpp"
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

class Stops : public ResumableRun {
 protected:
  Words endless() const { return train({"--steps=1000000", "--eval-every=1000000"}); }

  void expect_stop_at_last_logged_step(const Outcome& outcome) const {
    EXPECT_EQ(outcome.exit_code, 75) << outcome.messages;
    EXPECT_THAT(outcome.messages, testing::Not(HasSubstr("lockstep: error")));
    const Json saved = succeed(1, {"inspect", out}).results().at(0);
    EXPECT_EQ(saved["step"], logged_steps(out).size());
    EXPECT_EQ(saved["digest"], logged_steps(out).back()["digest"]);
  }
};

TEST_F(Stops, ASignalToAnyOneRankOrTheTimeLimitSavesAndTheRunGoesOn) {
  for (const auto& [rank, number] : {std::pair{1, SIGUSR1}, {0, SIGTERM}}) {
    Background job(2, endless() + Words{"--offload-optimizer", rank == 0 ? "none" : "host"});
    ASSERT_TRUE(job.await_steps(2));
    job.signal(rank, number);
    job.signal(rank, number);
    expect_stop_at_last_logged_step(job.finish());
  }
  const Outcome limited = run(program() + endless() + Words{"--time-limit=0.7s"});
  EXPECT_THAT(limited.messages, HasSubstr("stopped by --time-limit"));
  expect_stop_at_last_logged_step(limited);

  const std::vector<Json> broken = logged_steps(out);
  remove_all(out);
  succeed(1, endless() + Words{"--stop-after", std::to_string(broken.size())});
  EXPECT_EQ(logged_steps(out), broken);
}

TEST_F(Stops, ASignalToOneRankEndsTheLoadingOfAll) {
  const Path pipe = scratch / "endless.jsonl";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const File rows = File::update(pipe);
  Background job(2, train({"--data", pipe}));
  // The data never ends. A pipe holds far less than is written before the signal, and the rest
  // lets the rank that got no signal look up from its reading.
  std::string row = R"({"input_ids": [1, 2]})";
  row.resize(4095, ' ');
  row += '\n';
  fcntl(rows.descriptor(), F_SETFL, O_NONBLOCK);
  int written = 0;
  const auto feed = [&] { return write(rows.descriptor(), row.data(), row.size()) > 0; };
  ASSERT_TRUE(job.await([&] { return feed() && ++written == 40; }));
  job.signal(1, SIGUSR1);
  job.await([&] { return feed() && written < 0; });
  const Outcome outcome = job.finish();
  EXPECT_EQ(outcome.exit_code, 75);
  EXPECT_THAT(outcome.messages, HasSubstr("while loading"));
  EXPECT_FALSE(exists(out));
}

TEST_F(Stops, AnEvaluationThatIsCutShortIsMadeAfterTheResume) {
  std::string rows;
  for (int copy = 0; copy < 40; ++copy) rows += read_bytes(fixture("rows.jsonl"));
  const Words recipe{"--steps=1", "--eval-data", scratch.write("many.jsonl", rows)};
  Background job(2, train(recipe));
  ASSERT_TRUE(
      job.await([&] { return exists(out / "metrics.jsonl") && !is_empty(out / "metrics.jsonl"); }));
  job.signal(1, SIGTERM);
  expect_stop_at_last_logged_step(job.finish());
  EXPECT_FALSE(exists(out / "eval.jsonl"));
  succeed(2, train(recipe));
  expect_unbroken_result(recipe);
}

TEST_F(Stops, TheWatchdogNamesARankThatIsFrozen) {
  Background job(3, endless() + Words{"--hang-timeout=1s"});
  ASSERT_TRUE(job.await_steps(2));
  job.signal(1, SIGSTOP);
  EXPECT_THAT(error_of(job.finish(), 1),
              testing::ContainsRegex("has hung for [0-9]+ s in [a-z -]+: no answer from rank 1 "));
}

TEST_F(Stops, ADeadRankEndsTheJobAlsoUnderALauncherThatWouldCarryOn) {
  if (succeed(1, {"--version"}).output.find("Open MPI v4") == std::string::npos) {
    GTEST_SKIP() << "only the mpirun of Open MPI 4 has this setting";
  }
  Background job(2, endless(), {"OMPI_MCA_orte_enable_recovery=1"});
  ASSERT_TRUE(job.await_steps(2));
  job.signal(1, SIGKILL);
  EXPECT_THAT(job.finish().messages, testing::ContainsRegex("error: rank 1 on .* has died"));
}

TEST_F(Stops, TasksOfASlurmStepThatMpiDidNotJoinAreRefused) {
  const Words allocation{"env", "SLURM_NTASKS=4"};
  const Words third_of_four{"SLURM_STEP_NUM_TASKS=4", "SLURM_PROCID=2"};
  EXPECT_THAT(error_of(run(allocation + third_of_four + program() + train()), 2),
              HasSubstr("Slurm started 4 tasks, but MPI sees 1"));
  EXPECT_FALSE(exists(out));
  const Words step_of_one{"SLURM_STEP_NUM_TASKS=1", "SLURM_PROCID=0"};
  EXPECT_EQ(run(allocation + step_of_one + program() + train({"--stop-after=1"})).exit_code, 0);
  const Words batch_shell{"SLURM_PROCID=0"};
  EXPECT_EQ(run(allocation + batch_shell + program() + train()).exit_code, 0);
}

TEST_F(Stops, RanksOfDifferentBuildsAreRefused) {
  const Path other = scratch / "lockstep";
  std::filesystem::copy_file(LOCKSTEP_PROGRAM, other);
  File::update(other).append("another build");
  const Outcome outcome = run(program(2) + train() + Words{":", "-n", "1", other} + train());
  EXPECT_THAT(error_of(outcome, 2), HasSubstr("on rank 2: the build is not the same"));
}

}  // namespace
}  // namespace lockstep::test
