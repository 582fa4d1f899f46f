#include "tests/io/data/token_formats.hpp"
#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

// The files are large enough for their counts to be estimates.
TEST(MaskedTokens, TrainAsTheirRecordsDoOnEveryLayout) {
  const Scratch scratch;
  const StoredChats chats(27'500);
  const auto train = [&](int ranks, const Path& data, const char* out) {
    return succeed(ranks, {"train", "--model", fixture("tied"), "--data", data, "--seq-len=12",
                           "--pack=true", "--steps=2", "--out", scratch / out});
  };
  train(1, chats.as_records(scratch), "records");
  EXPECT_THAT(train(2, chats.as_open_instruct(scratch), "olmo").messages, HasSubstr("estimates"));
  train(2, chats.as_minillm(scratch), "minillm");
  ASSERT_EQ(logged_steps(scratch / "records").size(), 2U);
  EXPECT_EQ(logged_steps(scratch / "olmo"), logged_steps(scratch / "records"));
  EXPECT_EQ(logged_steps(scratch / "minillm"), logged_steps(scratch / "records"));
}

}  // namespace
}  // namespace lockstep::test
