#include "parallel/comm/watchdog.hpp"

#include "tests/support/session.hpp"

namespace lockstep::test {
namespace {

/// A watchdog whose report, instead of ending the job, lets all ranks go on.
class FourRanksWatchdog : public testing::Test {
 protected:
  void SetUp() override {
    const auto on_hang = [this](const std::string& text) {
      report = text;
      has_reported = true;
    };
    watchdog.emplace(world(),
                     Watchdog::Duties{on_hang, on_hang, [this] { return has_reported.load(); },
                                      [this] { reported.set_value(); }});
  }

  /// Those of all ranks, on rank 0.
  std::string reports() {
    watchdog.reset();
    std::string all;
    for (const std::string& each : world().gather(report)) all += each;
    return world().broadcast(all, 0);
  }

  std::string report;
  std::atomic<bool> has_reported = false;
  std::promise<void> reported;
  std::shared_future<void> release = reported.get_future();
  std::optional<Watchdog> watchdog;
};

TEST_F(FourRanksWatchdog, NamesTheRankThatHasNotCome) {
  world().lowest(0);
  watchdog.value().set_timeout(Watchdog::Seconds(0.5));
  if (world().rank() == 2) release.wait();
  world().together([] {});
  const std::string text = reports();
  EXPECT_THAT(text, AllOf(HasSubstr(" s in the check for errors: waiting for rank 2 ("),
                          testing::EndsWith("); ranks 0-1, 3 in the check for errors")));
  EXPECT_EQ(text.find("has hung"), text.rfind("has hung")) << "more than one rank reported";
}

TEST_F(FourRanksWatchdog, WaitsForLongStepsUnlessItIsGivenATimeout) {
  Watchdog::expect_steps_of(Watchdog::Seconds(5000));
  EXPECT_EQ(watchdog.value().timeout().count(), 20'000);
  Watchdog::expect_steps_of(Watchdog::Seconds(1));
  EXPECT_EQ(watchdog.value().timeout(), Watchdog::usual_timeout);
  watchdog.value().set_timeout(Watchdog::Seconds(3));
  EXPECT_EQ(watchdog.value().timeout().count(), 3);
}

TEST_F(FourRanksWatchdog, SeesAHangInCollectivesThatAreNotMpis) {
  struct Stuck : MpiCollectives {
    using MpiCollectives::MpiCollectives;
    void sum_into_shard(std::span<Fixed> group, Among among) override {
      hang();
      MpiCollectives::sum_into_shard(group, among);
    }
    std::function<void()> hang;
  };
  const auto make_stuck = [&](const Topology& topology) {
    auto stuck = std::make_unique<Stuck>(topology);
    stuck->hang = [&] {
      watchdog.value().set_timeout(Watchdog::Seconds(0.5));
      release.wait();
      watchdog.value().set_timeout(Watchdog::usual_timeout);
    };
    return stuck;
  };
  const Inputs inputs =
      read_inputs(fixture("tied"), {"--data", fixture("rows.jsonl"), "--steps=1"});
  Session(world(), inputs, {.placement = {1, 4}, .collectives = make_stuck}).train();
  EXPECT_THAT(reports(), HasSubstr("ranks 0-3 in the reduce-scatter of gradients"));
}

}  // namespace
}  // namespace lockstep::test
