#include <gtest/gtest.h>

#include <future>
#include <numeric>

#include "offload/arena.hpp"
#include "offload/stream.hpp"
#include "tests/support/runtime.hpp"

namespace lockstep::test {
namespace {

TEST(Stream, RunsTasksInOrderWhileTheCallerGoesOn) {
  Stream stream(7);
  std::promise<void> go;
  std::vector<int> order;
  stream.submit([&] { go.get_future().wait(); });
  Event last;
  for (int task = 0; task < 20; ++task) last = stream.submit([&, task] { order.push_back(task); });
  EXPECT_TRUE(order.empty());
  go.set_value();
  stream.wait(last);
  std::vector<int> wanted(20);
  std::iota(wanted.begin(), wanted.end(), 0);
  EXPECT_EQ(order, wanted);
}

TEST(Stream, ReportsAFailureAndRunsNothingAfterIt) {
  bool ran = false;
  {
    Stream stream;
    stream.submit([] { throw Error("broken"); });
    stream.submit([&] { ran = true; });
    EXPECT_THROW(stream.drain(), Error);
  }
  EXPECT_FALSE(ran);
}

TEST(Arena, PoisonsFreshAndDiscardedMemory) {
  Arena arena(space(), true);
  EXPECT_TRUE(std::isnan(arena.region("a", 1024).matrix(DType::bf16, 1, 512).load(0, 511)));
  auto* values = arena.zeros<float>("a", 64);
  EXPECT_EQ(values[63], 0);
  arena.discard(values, 256);
  EXPECT_TRUE(std::isnan(values[63]));
  EXPECT_EQ(arena.bytes_by_purpose().at("a"), 1280);
}

}  // namespace
}  // namespace lockstep::test
