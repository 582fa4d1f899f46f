// Runs that are killed again and again, on changing layouts, against one that never was.
#include <algorithm>
#include <csignal>
#include <random>
#include <thread>

#include "tests/support/background.hpp"
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

class Kills : public ResumableRun {
 protected:
  int below(int limit) { return static_cast<int>(draws() % limit); }

  Words any_layout() {
    const std::array tiers{"none", "none", "host", "disk"};
    return {"--zero",
            std::to_string(below(4)),
            "--offload-optimizer",
            tiers[below(4)],
            "--offload-params",
            tiers[below(4)],
            "--offload-dir",
            scratch / "offload",
            "--save-every",
            std::to_string(1 + below(2)),
            "--keep",
            std::to_string(1 + below(2))};
  }

  /// Most moments fall among steps and saves, and the others into the start and the resume.
  Outcome run_and_kill() {
    const int ranks = 1 + below(3);
    Background job(ranks, train(recipe) + any_layout());
    const bool early = below(5) == 0;
    if (!early) job.await_steps(1 + below(4));
    std::this_thread::sleep_for(std::chrono::microseconds(below(early ? 400'000 : 30'000)));
    // mpirun itself can hang when a rank dies while connecting to it, so early kills take it too.
    if (early || below(3) == 0) {
      for (int rank = 0; rank < ranks; ++rank) job.signal(rank, 0);
      job.kill_all();
    } else {
      job.signal(below(ranks), SIGKILL);
    }
    return job.finish();
  }

  bool has_partial_checkpoint() const {
    const auto is_partial = [](const std::string& name) { return name.starts_with("partial-"); };
    return exists(out / "checkpoints") && std::ranges::any_of(checkpoints(), is_partial);
  }

  Words recipe{"--steps=16", "--eval-every=5", "--precision=bf16"};
  std::mt19937 draws{1};
};

TEST_F(Kills, OfOneRankOrAllAtFiftyMomentsChangeNoBit) {
  int kills = 0;
  int during_saves = 0;
  int resumes = 0;
  while (kills < 50) {
    remove_all(out);
    while (kills < 50 && !exists(out / "model")) {
      const Outcome outcome = run_and_kill();
      ASSERT_THAT(outcome.messages, testing::Not(HasSubstr("damaged")));
      if (outcome.messages.find("lockstep: error") != std::string::npos) {
        ASSERT_THAT(outcome.messages, HasSubstr("has died"));
      }
      kills += outcome.exit_code != 0 ? 1 : 0;
      during_saves += has_partial_checkpoint() ? 1 : 0;
      resumes += outcome.messages.find("resumed after") != std::string::npos ? 1 : 0;
    }
    succeed(1, train(recipe));
    expect_unbroken_result(recipe);
    EXPECT_FALSE(has_partial_checkpoint());
  }
  EXPECT_GT(during_saves, 0);
  EXPECT_GT(resumes, 0);
}

TEST_F(Kills, MidwayThroughASaveLeaveTheCheckpointBeforeIt) {
  // Delays in a small buffer stretch the save.
  Background job(1, train({"--save-every=2", "--stress-seed=1", "--save-buffer=4K"}));
  ASSERT_TRUE(job.await_steps(4));
  ASSERT_TRUE(job.await([&] { return exists(checkpoint(2)) && has_partial_checkpoint(); }));
  job.signal(0, SIGKILL);
  job.finish();
  EXPECT_THAT(checkpoints(), ElementsAre(testing::StartsWith("partial-00000004"), "step-00000002"));
  EXPECT_EQ(succeed(1, train()).results().at(0)["step"], 3);
  expect_unbroken_result();
}

}  // namespace
}  // namespace lockstep::test
