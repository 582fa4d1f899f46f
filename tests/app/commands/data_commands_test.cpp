// Data through the program: `prepare`, its options on several layouts, and its limits.
#include <fmt/core.h>

#include "tests/io/data/data_files.hpp"
#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

Words with_tied(const char* command, const Path& data) {
  return {command, "--model", fixture("tied"), "--data", data};
}

std::string numbered_exchanges(int count) {
  std::string table = "prompt,response\n";
  for (int number = 0; number < count; ++number) {
    table += fmt::format("the ranks {},same bits{}\n", number, std::string(number % 17, '!'));
  }
  return table;
}

TEST(Prepare, WritesTheSameFileOnEveryLayout) {
  const Scratch scratch;
  const Path text = scratch.write("a.csv", numbered_exchanges(20'000));
  const Words prepare = with_tied("prepare", text) + Words{"--template=none"};
  EXPECT_THAT(succeed(1, prepare + Words{"--threads=1", "--out", scratch / "1.h5"}).messages,
              HasSubstr("20000 examples"));
  succeed(3, prepare + Words{"--threads=2", "--out", scratch / "3.h5"});
  EXPECT_TRUE(read_bytes(scratch / "1.h5") == read_bytes(scratch / "3.h5"));

  // The second rank alone meets this row.
  const Path broken = scratch.write("b.csv", numbered_exchanges(6'000) + "a,\n");
  EXPECT_THAT(
      error_of(run(program(2) + with_tied("prepare", broken) + Words{"--out", scratch / "b.h5"}),
               2),
      HasSubstr("b.csv line 6002"));
  EXPECT_THAT(names_in(scratch / ""), ElementsAre("1.h5", "3.h5", "a.csv", "b.csv"));
}

TEST(Prepare, ShowsWhatTheModelWillSee) {
  const Scratch scratch;
  const Path ids =
      scratch.write("a.jsonl", "{\"input_ids\": [1, 2, 3]}\n{\"input_ids\": [4, 5]}\n");
  EXPECT_THAT(succeed(1, with_tied("prepare", ids) + Words{"--show=1"}).results(),
              ElementsAre(Json{{"input_ids", {1, 2, 3}}, {"labels", {1, 2, 3}}}));
  EXPECT_THAT(succeed(2, with_tied("prepare", ids) + Words{"--show=9", "--pack=true"}).results(),
              ElementsAre(Json{{"input_ids", {1, 2, 3, 4, 5}},
                               {"labels", {-100, 2, 3, -100, 5}},
                               {"position_ids", {0, 1, 2, 0, 1}}}));
  const Path text = scratch.write("a.csv", "prompt,response\nup\x1b[A,down\n");
  const Path model = scratch.copy_model("tied");
  Json tokenizer = read_json_object(model / "tokenizer.json");
  tokenizer["decoder"] = {{"type", "ByteLevel"}};
  replace_file(model / "tokenizer.json", tokenizer.dump());
  EXPECT_THAT(
      succeed(1, {"prepare", "--model", model, "--data", text, "--show-as=text", "--template=none"})
          .output,
      HasSubstr("up\\x1b[A\u27e6down</s>\u27e7"));
}

TEST(PackedRows, KeepEachExamplesOwnLoss) {
  const Scratch scratch;
  const auto total_loss = [&](const std::string& records, const Words& options) {
    const Json result =
        succeed(1, with_tied("eval", scratch.write("a.jsonl", records)) + options).results().at(0);
    EXPECT_EQ(result["examples"], std::ranges::count(records, '\n'));
    return result["loss"].get<double>() * result["targets"].get<double>();
  };
  const std::string first = "{\"input_ids\": [1, 2, 3]}\n";
  const std::string second = "{\"input_ids\": [4, 5]}\n";
  EXPECT_NEAR(total_loss(first + second, {"--pack=true"}),
              total_loss(first, {}) + total_loss(second, {}), 1e-4);
}

TEST(PackedRows, HeldOutAndPreparedGiveTheSameBitsOnAnotherLayoutAndAcrossAResume) {
  const Scratch scratch;
  const Path text = scratch.write("a.csv", numbered_exchanges(60));
  const Words recipe{"--pack=true",         "--seq-len=128", "--eval-fraction=0.2",
                     "--max-prompt-len=21", "--seed=5",      "--global-batch=3",
                     "--micro-batch=2",     "--steps=4",     "--lr=1e-3",
                     "--eval-every=2"};
  succeed(1, with_tied("train", text) + recipe + Words{"--out", scratch / "plain"});
  succeed(1, with_tied("prepare", text) + Words{"--out", scratch / "a.h5"});
  succeed(2,
          with_tied("train", text) + recipe + Words{"--out", scratch / "other", "--stop-after=1"});
  succeed(3, with_tied("train", scratch / "a.h5") + recipe +
                 Words{"--out", scratch / "other", "--zero=3"});
  EXPECT_EQ(logged_steps(scratch / "other"), logged_steps(scratch / "plain"));
  EXPECT_GT(logged_steps(scratch / "plain").at(0)["examples"], 3);
  const std::vector<Json> evaluations = read_lines(scratch / "plain/eval.jsonl");
  EXPECT_EQ(evaluations.at(1)["examples"], 12);
  EXPECT_EQ(read_lines(scratch / "other/eval.jsonl").at(1)["loss"], evaluations.at(1)["loss"]);
}

TEST(HugeTokenFiles, ResumeOnAnotherLayoutAndFailOnAllRanksAtABadId) {
  const Scratch scratch;
  std::vector<std::uint16_t> ids(Index{9} << 20);  // More rows than an order lists.
  for (std::size_t at = 0; at < ids.size(); ++at) ids[at] = at * at % 397;
  ids[1'000'001] = 397;
  const Words train = with_tied("train", scratch.write("a.npy", as_stored(ids))) +
                      Words{"--seq-len=4", "--steps=3"};
  succeed(1, train + Words{"--out", scratch / "plain"});
  succeed(1, train + Words{"--out", scratch / "other", "--stop-after=1"});
  succeed(2, train + Words{"--out", scratch / "other"});
  EXPECT_EQ(logged_steps(scratch / "other"), logged_steps(scratch / "plain"));

  ids[18] = 397;
  scratch.write("a.npy", as_stored(ids));
  const Outcome outcome = run(
      program(2) + train + Words{"--shuffle=false", "--global-batch=4", "--out", scratch / "bad"});
  EXPECT_THAT(error_of(outcome, 2), HasSubstr("a.npy row 5 (from token 16): token id 397"));
  EXPECT_THAT(
      error_of(run(program(2) + with_tied("eval", scratch / "a.npy") + Words{"--seq-len=4"}), 2),
      HasSubstr("row 5"));
}

// `plan` reads data as `train` does, and without MPI its memory can be capped closely.
TEST(Limits, AreRefusedQuicklyAndInLittleMemory) {
  const Scratch scratch;
  const auto refusal_under_caps = [&](const std::string& source, const char* option,
                                      const std::string& name) {
    const Path pipe = scratch / name;
    std::filesystem::create_symlink("/dev/stdin", pipe);
    const Words capped{"bash", "-c",
                       fmt::format("{{ {}; }} | (ulimit -d 500000 -t 5; exec \"$@\")", source),
                       "bash"};
    return error_of(run(capped + program() +
                        Words{"plan", "--threads=1", "--model", fixture("tied"), option, pipe}),
                    2);
  };
  const std::string endless = "tr '\\0' x </dev/zero";
  for (const Words& input : std::vector<Words>{
           {R"(printf '{"text": "'; )" + endless, "a.jsonl", "line 1: the record is over 64 MiB"},
           {R"(printf '[\n{"text": "'; )" + endless, "a.json", "line 2: the record is over 64 MiB"},
           {R"(printf 'text\n"'; yes)", "a.csv", "line 2: the record is over 64 MiB"},
           {endless + " | gzip -1", "a.txt.gz", "line 1: the record is over 64 MiB"},
           {R"(printf '{"text": '; head -c 9000000 /dev/zero | tr '\0' '[')", "b.jsonl",
            "nested over 100 deep"},
           {R"(printf '{"text": ['; yes '[],' | head -n 15000000 | tr -d '\n')", "c.jsonl",
            "over 4194304 values"}}) {
    EXPECT_THAT(refusal_under_caps(input[0], "--data", input[1]), HasSubstr(input[2]));
  }
  EXPECT_THAT(refusal_under_caps("yes 'lr: 1'", "--config", "a.yaml"), HasSubstr("over 4 MiB"));
}

TEST(Parquet, GivesTheTokensOfTheSameRecordsInJson) {
  const Outcome outcome =
      run(program() + with_tied("prepare", fixture("parquet/chats.parquet")) + Words{"--show=9"});
  if (!exists(Path(LOCKSTEP_PROGRAM).replace_filename("lockstep-parquet"))) {
    EXPECT_THAT(error_of(outcome, 2), HasSubstr("needs a build with Apache Arrow"));
    GTEST_SKIP() << "this build has no Apache Arrow";
  }
  EXPECT_EQ(outcome.results().size(), 3U) << outcome.messages;
  EXPECT_EQ(
      outcome.output,
      succeed(1, with_tied("prepare", fixture("parquet/chats.jsonl")) + Words{"--show=9"}).output);
  EXPECT_THAT(error_of(run(program() + with_tied("plan", fixture("parquet/chats.parquet")) +
                           Words{"--text-field=note"}),
                       2),
              HasSubstr("chats.parquet row 3: field \"note\": expected a string, found null"));
  const Scratch scratch;
  const Path cut =
      scratch.write("cut.parquet", read_bytes(fixture("parquet/chats.parquet")).substr(0, 500));
  EXPECT_THAT(error_of(run(program() + with_tied("plan", cut)), 2),
              HasSubstr("cut.parquet: cannot read it as Parquet"));
}

}  // namespace
}  // namespace lockstep::test
