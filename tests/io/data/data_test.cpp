// Data files, rows and their order.
#include <set>

#include "io/data/data_paths.hpp"
#include "io/text/text.hpp"
#include "tests/io/data/data_files.hpp"

namespace lockstep::test {
namespace {

TEST(DataFiles, GiveTheSameTokensHoweverTheyWereSaved) {
  const std::string a = R"({"text": "the ranks"})";
  const std::string b = R"({"text": "same bits"})";
  const Dataset clean = read_data(a + "\n" + b + "\n");
  EXPECT_EQ(clean.rows(), 2);
  const Words forms{"\xef\xbb\xbf" + a + "\r\n" + b, a + "\r" + b + "\r",
                    "\n \n" + a + " \n\r\n\t" + b + "\n\n", a + "\n\xef\xbb\xbf" + b};
  for (const std::string& saved : forms) {
    EXPECT_EQ(read_data(saved).fingerprint(), clean.fingerprint());
  }
  EXPECT_NE(read_data(b + "\n" + a).fingerprint(), clean.fingerprint());
}

TEST(DataFiles, KeepTheirLineNumbersAcrossReads) {
  for (const std::size_t length : {(1U << 20) - 2, (1U << 20) - 1, 1U << 20, 3U << 20}) {
    const Scratch scratch;
    std::vector<Index> seen;
    for_each_line(scratch.write("a", std::string(length, 'x') + "\r\nyz"),
                  [&](std::string_view line, Index number) {
                    seen.insert(seen.end(), {number, std::ssize(line)});
                  });
    EXPECT_THAT(seen, ElementsAre(1, length, 2, 2));
  }
}

TEST(DataFiles, NameTheLineAndCauseOfAFault) {
  for (const auto& entry : std::map<std::string, std::string>{
           {R"({"text": "a)", "broken JSON"},
           {"[1, 2]", "one JSON object on each line"},
           {"{\"text\": \"caf\xe9\"}", "0xE9"},
           {R"({"body": "a"})", R"(found the fields: "body")"},
           {R"({"text": null})", R"(field "text": expected a string, found null)"},
           {std::string("{\"text\": \"a\"}\0b", 15), "zero byte"},
           {R"({"instruction": "a", "output": null})", R"(field "output": expected a string)"},
           {R"({"messages": []})", "at least one turn"},
           {R"({"messages": [{"role": "user"}]})", R"(turn 1: expected the field "content")"},
           {R"({"conversations": [{"from": "me", "value": "a"}]})", R"(found "me")"},
           {R"({"messages": [{"role": "assistant", "tool_calls": [1]}]})", "tool_calls"},
           {R"({"sentence1": "a", "sentence2": "b", "label": 1})", "--task classify"},
           {R"({"input_ids": [1, 397]})", "token id 397 at position 1"},
           {R"({"input_ids": [-1, 2]})", "token id -1"},
           {R"({"input_ids": [1, 4294967298]})", "4294967298"},
           {R"({"input_ids": [1, 2.5]})", "found 2.5"},
           {R"({"input_ids": [1, 2], "labels": [1, -1]})", "label -1"},
           {R"({"input_ids": [1, 2], "labels": [1]})", "expected 2 entries"},
           {R"({"input_ids": [1, 2, 3], "attention_mask": [1, 0, 1]})", "attention_mask"},
           {R"({"text": )" + std::string(100'000, '['), "nested"}}) {
    EXPECT_THAT(refusal([&] { read_data("{\"text\": \"fine\"}\n\n" + entry.first); }),
                AllOf(HasSubstr("data.jsonl line 3"), HasSubstr(entry.second)));
  }
}

TEST(Records, AreFoundUnderUsualOrGivenNames) {
  const std::uint64_t pair = read_data(R"({"prompt": "a", "response": "b"})").fingerprint();
  EXPECT_EQ(read_data(R"({"prompt": "a", "completion": "b"})").fingerprint(), pair);
  EXPECT_EQ(read_data(R"({"q": "a", "r": "b", "text": "c"})", {"", "q", "r"}).fingerprint(), pair);
  EXPECT_EQ(read_data(R"({"body": "a", "text": "b"})", {"body", "", ""}).fingerprint(),
            read_data(R"({"text": "a"})").fingerprint());
  EXPECT_EQ(
      read_data(R"({"input_ids": [0, 5, 6, 0], "attention_mask": [0, 1, 1, 0]})").fingerprint(),
      read_data(R"({"input_ids": [5, 6]})").fingerprint());
}

TEST(Records, ShiftLabelsInside) {
  const Dataset data = read_data(R"({"input_ids": [5, 6, 7], "labels": [5, -100, 9]}
                                    {"input_ids": [1, 2]})");
  const MicroBatch batch = data.micro_batches(std::vector<Index>{0, 1}, 2).at(0);
  EXPECT_THAT(batch.tokens, ElementsAre(5, 6, 7, 1, 2));
  EXPECT_THAT(batch.row_starts, ElementsAre(0, 3, 5));
  EXPECT_THAT(batch.target_positions, ElementsAre(1, 3));
  EXPECT_THAT(batch.target_tokens, ElementsAre(9, 2));
}

std::vector<Path> data_files(const std::vector<std::string>& names) {
  return files_of(expand_data_paths(names, DataUse::training, {}));
}

TEST(DataPaths, ExpandFoldersAndPatternsInSortedOrder) {
  const Scratch scratch;
  for (const char* name : {"d/b.jsonl", "d/a.jsonl", "d/c.txt", "d/.hidden"})
    scratch.write(name, "");
  const Path a = scratch / "d/a.jsonl";
  const Path b = scratch / "d/b.jsonl";
  EXPECT_THAT(data_files({scratch / "d"}), ElementsAre(a, b, scratch / "d/c.txt"));
  EXPECT_THAT(data_files({b, scratch / "d/*.jsonl"}), ElementsAre(b, a, b));
  EXPECT_THAT(refusal([&] { data_files({scratch / "*.csv"}); }), HasSubstr("*.csv"));
}

TEST(DataPaths, LeaveOutWhatOnlyDescribesATokenFile) {
  const Scratch scratch;
  for (const char* name :
       {"a.bin", "a.idx", "b.npy", "b.csv.gz", "c.csv.gz", "input_ids.npy", "label_mask.npy"}) {
    scratch.write(name, "");
  }
  EXPECT_THAT(data_files({scratch / ""}),
              ElementsAre(scratch / "a.bin", scratch / "b.npy", scratch / "c.csv.gz",
                          scratch / "input_ids.npy"));
  EXPECT_THAT(data_files({scratch / "a"}), ElementsAre(scratch / "a.bin"));
}

std::vector<Index> epoch_of(DataOrder order, Index epoch) {
  std::vector<Index> rows;
  for (Index step = 1; step <= order.steps_per_epoch(); ++step) {
    for (const Index row : order.rows_of(epoch * order.steps_per_epoch() + step))
      rows.push_back(row);
  }
  return rows;
}

TEST(DataOrder, EndsAnEpochWithAShortStep) {
  DataOrder order(5, 2, false, 0);
  EXPECT_THAT(epoch_of(order, 1), ElementsAre(0, 1, 2, 3, 4));
  EXPECT_EQ(order.rows_of(3).size(), 1U);
}

TEST(DataOrder, ShufflesEveryRowOnceByEpochAndSeed) {
  for (const bool is_listed : {true, false}) {
    for (const Index rows : {15, 16, 17, 50, 1000}) {
      DataOrder order(rows, 7, true, 1, is_listed);
      const std::vector<Index> second = epoch_of(order, 1);
      EXPECT_THAT(epoch_of({rows, 7, false, 1, is_listed}, 1),
                  testing::ElementsAreArray(std::set(second.begin(), second.end())));
      EXPECT_NE(second, epoch_of(order, 0));
      EXPECT_NE(second, epoch_of({rows, 7, true, 2, is_listed}, 1));
      order.rows_of(1);
      EXPECT_EQ(second, epoch_of(order, 1));
    }
  }
}

TEST(DataOrder, SpreadsAStepOverMoreRowsThanMemoryCouldList) {
  constexpr Index rows = Index{10} << 36;
  DataOrder order(rows, 10'000, true, 0, false);
  std::vector<int> by_tenth(10);
  for (const Index row : order.rows_of(123'456)) ++by_tenth.at(row >> 36);
  EXPECT_THAT(by_tenth, testing::Each(AllOf(testing::Gt(880), testing::Lt(1120))));
}

TEST(Messages, ShowControlCharactersAsText) {
  EXPECT_EQ(printable("caf\xc3\xa9\x1b[2J\n\xff"), "caf\xc3\xa9\\x1b[2J\\x0a\\xff");
}

}  // namespace
}  // namespace lockstep::test
