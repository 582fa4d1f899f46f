#include "io/run/log_follower.hpp"

#include "tests/support/files.hpp"

namespace lockstep::test {
namespace {

/// The steps of the lines that are new, with those of evaluations negated.
std::vector<Index> followed_steps(LogFollower& logs) {
  std::vector<Index> steps;
  while (const auto entry = logs.next())
    steps.push_back(entry->is_evaluation ? -entry->line.step : entry->line.step);
  return steps;
}

TEST(FollowedLogs, GiveEachWholeLineOnceAndAnEvaluationRightAfterItsStep) {
  const Scratch scratch;
  LogFollower logs(scratch / "");
  EXPECT_THAT(followed_steps(logs), ElementsAre());
  const File steps = File::update(scratch / "metrics.jsonl");
  steps.append("{\"step\":1}\n{\"ste");
  EXPECT_THAT(followed_steps(logs), ElementsAre(1));

  // The long line ends in a later read than the one in which it starts.
  steps.append("p\":2}\ntorn\n{\"step\":3" + std::string(3 << 20, ' ') + "}\n{\"step\":4}\n");
  const File evaluations = File::update(scratch / "eval.jsonl");
  evaluations.append("{\"step\":1}\n{\"step\":3}\n{\"step\":4}");
  EXPECT_THAT(followed_steps(logs), ElementsAre(-1, 2, 3, -3, 4));
  evaluations.append("\n");
  EXPECT_THAT(followed_steps(logs), ElementsAre(-4));
}

}  // namespace
}  // namespace lockstep::test
