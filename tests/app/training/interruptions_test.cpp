// Ctrl-C, a terminal that closes, and a lock that is removed.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "tests/support/background.hpp"
#include "tests/support/planted.hpp"
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

/// Jobs whose rank 0 stays in step 2 until the gate opens.
class Interruptions : public ResumableRun {
 protected:
  Words gated(const Words& more = {}) const {
    return planted("wait 0 2") +
           Words{"PLANTED_GATE=" + gate.string(), "OMPI_MCA_odls_base_sigkill_timeout=1"} + more;
  }
  void open_gate() const { File::update(gate); }
  /// By then `mpirun` would have killed its ranks.
  static void outwait_launcher() { std::this_thread::sleep_for(std::chrono::seconds(3)); }

  void expect_to_go_on_from_a_save() const {
    ASSERT_TRUE(exists(out / "checkpoints"));
    const std::size_t taken = logged_steps(out).size();
    EXPECT_THAT(checkpoints(), ElementsAre(checkpoint(static_cast<int>(taken)).filename()));
    EXPECT_FALSE(exists(out / ".lock"));
    EXPECT_EQ(succeed(1, train()).results().at(0)["step"], taken + 1);
    expect_unbroken_result();
  }

  /// The name of a new terminal, which hangs up when `keyboard` is reset.
  Path open_terminal() {
    const int end = keyboard.emplace(File::open("/dev/ptmx")).descriptor();
    EXPECT_EQ(unlockpt(end), 0);
    return ptsname(end);
  }

  Path gate = scratch / "gate";
  std::optional<File> keyboard;
};

TEST_F(Interruptions, CtrlCSavesAndASecondEndsTheJobAtOnce) {
  {
    Background job(1, train(), gated());
    ASSERT_TRUE(job.await_steps(1));
    job.await([&] { return job.signal(0, SIGINT), false; });
    EXPECT_EQ(job.finish().exit_code, 128 + SIGINT);
    EXPECT_FALSE(exists(out / "checkpoints"));
  }
  Background job(1, train(), gated());
  ASSERT_TRUE(job.await_steps(1));
  job.signal(0, SIGINT);
  open_gate();
  const Outcome outcome = job.finish();
  EXPECT_EQ(outcome.exit_code, 75);
  EXPECT_THAT(outcome.messages, HasSubstr("stopped by SIGINT with step 2 saved"));
  expect_to_go_on_from_a_save();
}

TEST_F(Interruptions, AClosedTerminalSavesAlthoughNothingCanBePrinted) {
  const Path terminal = open_terminal();
  Background job(1, train(), gated({"sh", "-c", R"(exec "$@" >&0 2>&0)", "sh"}), terminal);
  ASSERT_TRUE(
      job.await([&] { return exists(out / "metrics.jsonl") && !is_empty(out / "metrics.jsonl"); }));
  keyboard.reset();
  open_gate();
  EXPECT_EQ(job.finish().exit_code, 75);
  expect_to_go_on_from_a_save();
}

TEST_F(Interruptions, UnderNohupAHangupIsNoStop) {
  Background job(1, train(), gated({"nohup"}));
  ASSERT_TRUE(job.await_steps(1));
  job.signal(0, SIGHUP);
  open_gate();
  EXPECT_EQ(job.finish().exit_code, 0);
  EXPECT_EQ(logged_steps(out).size(), 6U);
}

TEST_F(Interruptions, CtrlCToMpirunWaitsForASlowStepAndItsSave) {
  for (const Words& system : {Words{}, Words{"PLANTED_NO_TRACING=1"}}) {
    remove_all(out);
    remove(gate);
    Background job(2, train(), gated(system));
    ASSERT_TRUE(job.await_steps(1));
    job.signal_launcher(SIGINT);
    outwait_launcher();
    open_gate();
    job.finish();
    expect_to_go_on_from_a_save();
    job.await_end_of_ranks();
  }
}

TEST_F(Interruptions, MpirunIsNotKeptWaitingForRanksThatCannotSave) {
  for (const int dead_rank : {0, 1}) {
    Background job(2, train(), gated({"PLANTED_NO_TRACING=1"}));
    ASSERT_TRUE(job.await_steps(1));
    job.signal_launcher(SIGINT);
    std::this_thread::sleep_for(std::chrono::milliseconds(1500));
    job.signal(dead_rank, SIGKILL);
    EXPECT_NE(job.finish().exit_code, 0);
    job.await_end_of_ranks();
    EXPECT_FALSE(exists(out / "checkpoints"));
  }
}

TEST_F(Interruptions, RanksSaveWhenMpirunHasGoneWithItsTerminal) {
  Background job(2, train(), gated(), open_terminal());
  ASSERT_TRUE(job.await_steps(1));
  keyboard.reset();
  job.signal_launcher(SIGKILL);
  outwait_launcher();
  open_gate();
  job.await_end_of_ranks();
  expect_to_go_on_from_a_save();
}

TEST_F(Interruptions, ARemovedLockIsAStopAfterASave) {
  Background job(2, train(), gated());
  ASSERT_TRUE(job.await_steps(1));
  remove(out / ".lock");
  open_gate();
  const Outcome outcome = job.finish();
  EXPECT_EQ(outcome.exit_code, 75);
  EXPECT_THAT(outcome.messages, HasSubstr("stopped by the removal of " + (out / ".lock").string()));
  expect_to_go_on_from_a_save();
}

// The reader's stand-in signals itself and the rank, as a terminal or a scheduler would.
TEST_F(Interruptions, ASignalThatAlsoReachesTheParquetReaderIsAStop) {
  const Path copy = scratch / "lockstep";
  std::filesystem::copy_file(LOCKSTEP_PROGRAM, copy);
  const Path reader = scratch.write("lockstep-parquet", R"(#!/usr/bin/env bash
    echo 2 && echo '{"input_ids": [1, 2]}'
    kill -s "$STOP" $PPID $$
    echo '{"input_ids": [3, 4]}')");
  chmod(reader.c_str(), 0700);
  for (const std::string name : {"TERM", "USR1", "INT", "HUP"}) {
    const Outcome outcome = run(Words{"env", "--default-signal", "STOP=" + name, copy} +
                                train({"--data", fixture("parquet/chats.parquet")}));
    EXPECT_EQ(outcome.exit_code, 75) << outcome.messages;
    EXPECT_THAT(outcome.messages, HasSubstr("stopped by SIG" + name));
  }
}

}  // namespace
}  // namespace lockstep::test
