// generate with a system turn, turn by turn, and for people.
#include <fcntl.h>
#include <unistd.h>

#include <thread>

#include "tests/support/background.hpp"

namespace lockstep::test {
namespace {

class Chatting : public testing::Test {
 protected:
  Chatting() {
    Json tokenizer = read_json_object(model / "tokenizer.json");
    tokenizer["decoder"] = {{"type", "ByteLevel"}};
    scratch.write("tied/tokenizer.json", tokenizer.dump());
  }

  Scratch scratch;
  const Path model = scratch.copy_model("tied");
  const Words generate{"generate",           "--model",      model, "--threads=1", "--top-p=0.9",
                       "--max-new-tokens=6", "--seq-len=128"};

  Outcome piped(const std::string& input, const Words& arguments) const {
    return run(Words{"sh", "-c", R"(exec "$@" <"$0")", scratch.write("typed", input)} + program() +
               arguments + Words{"--chat"});
  }
  std::string error(const Words& options) const {
    return error_of(run(program() + generate + options), 2);
  }
  /// A record for each turn, with all that precedes it.
  static std::string chats_of(const std::vector<Json>& turns, Json messages = Json::array()) {
    std::string lines;
    for (const Json& turn : turns) {
      messages.push_back({{"role", "user"}, {"content", turn["prompt"]}});
      lines += Json{{"messages", messages}}.dump() + "\n";
      messages.push_back({{"role", "assistant"}, {"content", turn["answer"]}});
    }
    return lines;
  }
};

TEST_F(Chatting, ASystemTurnIsThatOfARecord) {
  const Path own = scratch.write("own.jsonl", R"({"system": "be brief", "prompt": "one"})");
  const Path bare = scratch.write("bare.jsonl", R"({"instruction": "one"})");
  const std::string expected = succeed(1, generate + Words{"--data", own}).output;
  EXPECT_EQ(succeed(1, generate + Words{"--prompt=one", "--system=be brief"}).output, expected);
  EXPECT_EQ(succeed(2, generate + Words{"--data", bare, "--system=be brief"}).output, expected);
  EXPECT_NE(succeed(1, generate + Words{"--prompt=one"}).output, expected);

  EXPECT_THAT(error({"--data", own, "--system=other"}),
              HasSubstr("line 1: the record has a system turn"));
  EXPECT_THAT(error({"--data", fixture("rows.jsonl"), "--system=a"}), HasSubstr("have no turns"));
  const Path deaf = scratch.write("deaf.jinja", "{{ messages[-1].content }}");
  EXPECT_THAT(error({"--chat", "--system=a", "--template", deaf}),
              HasSubstr("no place for the system turn"));
}

TEST_F(Chatting, OnATerminalEachTurnIsAnsweredAsItsRecordIs) {
  const int keyboard = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
  ASSERT_EQ(grantpt(keyboard) | unlockpt(keyboard), 0);
  Background chat(2, generate + Words{"--system=be brief", "--zero=3", "--hang-timeout=2s"}, {},
                  ptsname(keyboard));
  const auto type = [&](const std::string& keys) {
    ASSERT_EQ(write(keyboard, keys.data(), keys.size()), std::ssize(keys));
  };
  type("one\n");
  ASSERT_TRUE(chat.await_steps(1));
  std::this_thread::sleep_for(std::chrono::milliseconds(2600));
  type(std::string(300, '7') + "\n\ntwo\\\n四\n/clear\nthree\n");
  ASSERT_TRUE(chat.await_steps(3));
  type("\4");
  const Outcome outcome = chat.finish();
  close(keyboard);
  EXPECT_EQ(outcome.exit_code, 0);
  EXPECT_THAT(outcome.messages, HasSubstr("no room for an answer within --seq-len 128; /clear"));

  const std::vector<Json> turns = outcome.results();
  ASSERT_EQ(turns.size(), 3U);
  EXPECT_EQ(turns[1]["prompt"], "two\n四");
  const Json system = Json::array({{{"role", "system"}, {"content", "be brief"}}});
  const Path records = scratch.write(
      "chats.jsonl", chats_of({turns[0], turns[1]}, system) + chats_of({turns[2]}, system));
  EXPECT_EQ(succeed(1, generate + Words{"--data", records}).results(), turns);
}

TEST_F(Chatting, APipeMustAskForItAndEndsAtARefusedTurn) {
  EXPECT_THAT(error({}), HasSubstr("expected --prompt TEXT or --data FILE"));
  const Outcome clean = piped("one\ntwo\n", generate);
  EXPECT_EQ(clean.results().size(), 2U);
  EXPECT_EQ(piped("\xef\xbb\xbfone\r\n \r\ntwo", generate).output, clean.output);
  const Outcome refused = piped("one\n\xff\ntwo\n", generate);
  EXPECT_THAT(error_of(refused, 2), HasSubstr("UTF-8"));
  EXPECT_EQ(refused.results().size(), 1U);
}

TEST_F(Chatting, PeopleGetTextThatCannotSteerTheirTerminal) {
  const Path data =
      scratch.write("data.jsonl", R"({"prompt": "one", "response": "\u001b[2J\u009b\r四\n五"})");
  succeed(1, {"train", "--model", model, "--data", data, "--steps=60", "--lr=1e-2", "--threads=1",
              "--out", scratch / "run"});
  const Words trained{"--model", scratch / "run", "--print=text"};
  const std::string shown = "\\x1b[2J\\xc2\\x9b\\x0d四\n五\n";
  EXPECT_EQ(succeed(1, Words{"generate", "--prompt=one"} + trained).output, shown);
  EXPECT_EQ(piped("one\n", Words{"generate"} + trained).output, shown + "\n");
  EXPECT_THAT(succeed(1, Words{"eval", "--data", data} + trained).output,
              testing::MatchesRegex("loss 0\\.[0-9]+, targets [0-9]+, examples 1\n"));
}

}  // namespace
}  // namespace lockstep::test
