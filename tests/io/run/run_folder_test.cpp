#include "io/run/run_folder.hpp"

#include "tests/support/files.hpp"

namespace lockstep::test {
namespace {

using std::chrono::milliseconds;

class OutFolder : public testing::Test {
 protected:
  /// As a job on another node writes it, whose kernel lock is not seen here.
  void beat_elsewhere(int count) const {
    const std::string text = "process 7 on far\nanother kernel\ntoken\n" + std::to_string(count);
    File::update(folder / ".lock").write_at(0, std::as_bytes(std::span(text)));
  }

  Scratch scratch;
  Path folder = scratch / "";
};

TEST_F(OutFolder, SetsAsideTheLinesAfterTheResumedStepAndATornOne) {
  scratch.write("metrics.jsonl", "{\"step\":1}\n{\"step\":2}\n{\"step\":3}\n");
  scratch.write("eval.jsonl", "{\"step\":1}\n{\"step\":2}");
  RunFolder run(folder);
  run.begin(Json::object(), "", 2);
  run.log_step(R"({"step":3,"again":true})");
  EXPECT_EQ(read_bytes(folder / "metrics.jsonl"),
            "{\"step\":1}\n{\"step\":2}\n{\"step\":3,\"again\":true}\n");
  EXPECT_EQ(read_bytes(folder / "eval.jsonl"), "{\"step\":1}\n");
  EXPECT_EQ(run.last_evaluated_step(), 1);
  EXPECT_EQ(read_bytes(folder / "earlier-logs/after-step-2/metrics.jsonl"), "{\"step\":3}\n");
  EXPECT_EQ(read_bytes(folder / "earlier-logs/after-step-2/eval.jsonl"), "{\"step\":2}");

  run.begin(Json::object(), "", 2);
  run.begin(Json::object(), "", 2);
  EXPECT_THAT(names_in(folder / "earlier-logs"), ElementsAre("after-step-2", "after-step-2.2"));
  EXPECT_THAT(read_bytes(folder / "earlier-logs/after-step-2.2/metrics.jsonl"), HasSubstr("again"));
}

TEST_F(OutFolder, PutsBackALockThatWasRemovedUnlessAnotherJobHasBeenThere) {
  RunFolder run(folder);
  run.begin(Json::object(), "", 0);
  run.log_job("{}");
  EXPECT_FALSE(run.has_lost_lock());
  remove(folder / ".lock");
  run.commit_logs();
  EXPECT_TRUE(run.has_lost_lock());
  EXPECT_THAT(refusal([&] {
                FolderLock(folder, {milliseconds(10), milliseconds(30)});
              }),
              HasSubstr("in use by another job"));

  File::update(folder / "jobs.jsonl").append("{}\n");
  remove(folder / ".lock");
  EXPECT_THAT([&] { run.commit_logs(); }, testing::ThrowsMessage<Error>(HasSubstr("has lost")));
}

TEST_F(OutFolder, WithSomeoneElsesModelIsRefused) {
  scratch.write("model/config.json", "{}");
  EXPECT_THAT(refusal([&] { RunRecord::read(folder); }), HasSubstr("it has model"));
}

TEST_F(OutFolder, IsNotTakenFromAJobOnAnotherNodeUntilItsHeartStops) {
  beat_elsewhere(0);
  auto refused = std::async(std::launch::async, [&] {
    return refusal([&] { FolderLock(folder, {milliseconds(10), milliseconds(100'000)}); });
  });
  for (int count = 1; refused.wait_for(milliseconds(1)) != std::future_status::ready; ++count) {
    beat_elsewhere(count);
  }
  EXPECT_THAT(refused.get(), HasSubstr("in use by another job (process 7 on far)"));
  FolderLock(folder, {milliseconds(10), milliseconds(30)}).require_held();
  EXPECT_THAT(names_in(folder), ElementsAre());
}

TEST_F(OutFolder, IsTakenFromADeadNodeWhoseLockLingersButNotFromASilentJobHere) {
  const FolderLock silent(folder, {milliseconds(100'000), milliseconds(0)});
  const FolderLock::Timing brief{milliseconds(10), milliseconds(30)};
  EXPECT_THAT(refusal([&] { FolderLock(folder, brief); }), HasSubstr("in use by another job"));
  beat_elsewhere(0);
  FolderLock(folder, brief).require_held();
}

TEST_F(OutFolder, ThatAnotherJobHasTakenIsNoLongerWritten) {
  {
    const FolderLock lock(folder, {milliseconds(100'000), milliseconds(0)});
    beat_elsewhere(0);
    EXPECT_THAT([&] { lock.require_held(); }, testing::ThrowsMessage<Error>(HasSubstr("on far")));
  }
  EXPECT_THAT(names_in(folder), ElementsAre(".lock"));
}

}  // namespace
}  // namespace lockstep::test
