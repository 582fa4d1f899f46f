#include <future>
#include <numeric>

#include "model/core/team.hpp"
#include "offload/window.hpp"
#include "tests/support/files.hpp"
#include "tests/support/runtime.hpp"

namespace lockstep::test {
namespace {

TEST(Stream, RunsTasksInOrderWhileTheCallerGoesOn) {
  Stream stream(Stress{7});
  std::promise<void> go;
  std::vector<int> order;
  stream.submit([&] { order.push_back(0); }, Event(go.get_future()));
  for (int task = 1; task < 20; ++task) stream.submit([&, task] { order.push_back(task); });
  EXPECT_TRUE(order.empty());
  go.set_value();
  stream.end().wait();
  std::vector<int> wanted(20);
  std::iota(wanted.begin(), wanted.end(), 0);
  EXPECT_EQ(order, wanted);
}

TEST(Stream, ReportsAFailureAndRunsNothingAfterIt) {
  bool ran = false;
  Stream stream;
  Stream other;
  const Event broken = stream.submit([] { throw Error("broken"); });
  EXPECT_THROW(stream.submit([&] { ran = true; }).wait(), Error);
  EXPECT_THROW(other.submit([&] { ran = true; }, broken).wait(), Error);
  EXPECT_THROW((broken + Event()).wait(), Error);
  EXPECT_FALSE(ran);
}

TEST(Team, RunsEachTaskOnceOnThreadsOfItsOwn) {
  Team team(3);
  std::vector<int> runs(3);
  std::atomic<int> started = 0;
  team.run(3, [&](Index task) {
    ++started;
    while (started < 3) std::this_thread::yield();
    ++runs[task];
  });
  EXPECT_THAT(runs, ElementsAre(1, 1, 1));
  EXPECT_THROW(team.run(9, [](Index) { throw Error("broken"); }), Error);
}

TEST(Team, GoesOnWithoutAThreadThatIsHeldUpAndThrowsTheLowestFailure) {
  Team team(2);
  std::atomic<int> done = 0;
  team.run(50, [&](Index task) {
    while (task == 0 && done < 49) std::this_thread::yield();
    // A loop within a loop has its caller alone.
    team.run(2, [&](Index inner) { done += static_cast<int>(inner); });
  });
  EXPECT_EQ(done, 50);
  const auto fail = [](Index task) {
    if (task >= 7) throw Error(std::to_string(task));
  };
  EXPECT_THAT([&] { team.run(999, fail); }, testing::ThrowsMessage<Error>(testing::StrEq("7")));
}

TEST(HelpMeter, RestsUselessHelpersEverLongerUntilTheyAreOfUseAgain) {
  using std::chrono::milliseconds;
  HelpMeter meter;
  HelpMeter::Clock::time_point now;
  const auto rest_after = [&](int duration, double share) {
    const auto start = std::exchange(now, now + milliseconds(duration));
    meter.count(start, now, share);
    int rest = 0;
    for (; !meter.wants_help(now); now += milliseconds(1)) ++rest;
    return rest;
  };
  EXPECT_EQ(rest_after(20, 0), 0);
  EXPECT_EQ(rest_after(30, 0.5), 0);
  for (const int rest : {100, 200, 400, 800, 1600, 1600}) EXPECT_EQ(rest_after(50, 0.1), rest);
  EXPECT_EQ(rest_after(50, 0.3), 0);
  EXPECT_EQ(rest_after(50, 0), 100);
}

TEST(Arena, PoisonsFreshMemoryAndCountsWholePages) {
  Arena arena(space(), {}, true);
  for (const Tier tier : {Tier::device, Tier::host}) {
    EXPECT_TRUE(std::isnan(arena.allocate(tier, "a", 1024).as<float>().back()));
    EXPECT_EQ(arena.zeros(tier, "a", 4100).as<float>().back(), 0);
    EXPECT_EQ(arena.footprint()[tier].at("a"), 3 * page_bytes);
  }
}

TEST(Arena, KeepsItsBudgetAndAllocatesNothingLate) {
  Arena arena(space(), {{2 * page_bytes, {}, {}}}, false);
  arena.allocate(Tier::device, "a", 2 * page_bytes);
  EXPECT_THROW(arena.allocate(Tier::device, "b", 1), Error);
  arena.seal("");
  EXPECT_THROW(arena.allocate(Tier::host, "c", 1), std::logic_error);
}

TEST(Channel, CarriesBytesThroughEveryPairOfTiers) {
  const Scratch scratch;
  Arena arena(space(), {}, true);
  CopyEngine engine(arena, Stress{3});
  Channel channel(engine, true);
  const Index bytes = 9 * Mover::piece_bytes + page_bytes;
  using enum Tier;
  std::vector<Extent> stops;
  for (const Tier tier : {host, disk, device, device, host, device, disk, host}) {
    stops.push_back(arena.allocate(tier, "stops", bytes));
  }
  arena.seal(scratch / "offload");
  const auto sent = stops.front().as<std::uint32_t>();
  std::iota(sent.begin(), sent.end(), 0);
  for (std::size_t i = 1; i < stops.size(); ++i) channel.copy({{stops[i - 1], stops[i]}}, {});
  channel.end().wait();
  EXPECT_TRUE(std::ranges::equal(sent, stops.back().as<std::uint32_t>()));
  EXPECT_EQ(engine.traffic(), (Traffic{.to_device = 2 * bytes,
                                       .from_device = 2 * bytes,
                                       .disk_read = 2 * bytes,
                                       .disk_written = 2 * bytes,
                                       .within_device = 2 * bytes}));
  EXPECT_TRUE(is_empty(scratch / "offload"));
}

TEST(Window, HoldsNeighboursAndWaitsForWhatItOverwrites) {
  Arena arena(space(), {}, false);
  CopyEngine engine(arena, {});
  Window window(engine, "w", {8 * page_bytes, page_bytes, page_bytes, 8 * page_bytes}, Tier::host);
  EXPECT_EQ(arena.footprint().total(Tier::device), 9 * page_bytes);

  std::promise<void> left;
  window.claim(0);
  window.then(0, [&](const Event&) { return Event(left.get_future()); });
  window.claim(1);
  EXPECT_TRUE(window.holds(0) && window.holds(1));
  window.clear(1, window.place_of(1)).wait();
  // Item 3 reaches into the place of item 0, which item 2 has taken only a part of.
  window.claim(2);
  window.claim(3);
  EXPECT_FALSE(window.holds(0) || window.holds(1));
  auto cleared = std::async([done = window.clear(3, window.place_of(3))] { done.wait(); });
  EXPECT_EQ(cleared.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  left.set_value();
}

}  // namespace
}  // namespace lockstep::test
