// Data files, rows and their order.
#include <set>

#include "io/data_order.hpp"
#include "io/record_reader.hpp"
#include "io/text.hpp"
#include "tests/support/files.hpp"

namespace lockstep::test {
namespace {

Dataset read_data(const std::string& contents, const RecordFormat& format = {},
                  Index max_length = 64) {
  const Scratch scratch;
  return RecordReader(fixture("tied"), 397, format)
      .read({scratch.write("data.jsonl", contents)}, max_length);
}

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
  EXPECT_THAT(refusal([] { read_data(std::string("\xff\xfe{\0", 4)); }), HasSubstr("UTF-16"));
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

TEST(DataPaths, ExpandFoldersAndPatternsInSortedOrder) {
  const Scratch scratch;
  for (const char* name : {"d/b.jsonl", "d/a.jsonl", "d/c.txt", "d/.hidden"})
    scratch.write(name, "");
  const Path a = scratch / "d/a.jsonl";
  const Path b = scratch / "d/b.jsonl";
  EXPECT_THAT(expand_data_paths({scratch / "d"}), ElementsAre(a, b, scratch / "d/c.txt"));
  EXPECT_THAT(expand_data_paths({b, scratch / "d/*.jsonl"}), ElementsAre(b, a, b));
  EXPECT_THAT(refusal([&] { expand_data_paths({scratch / "*.csv"}); }), HasSubstr("*.csv"));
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
  DataOrder order(50, 7, true, 1);
  const std::vector<Index> second = epoch_of(order, 1);
  EXPECT_EQ(std::set(second.begin(), second.end()).size(), 50U);
  EXPECT_NE(second, epoch_of(order, 0));
  EXPECT_NE(second, epoch_of({50, 7, true, 2}, 1));
  order.rows_of(1);
  EXPECT_EQ(second, epoch_of(order, 1));
}

TEST(Messages, ShowControlCharactersAsText) {
  EXPECT_EQ(printable("caf\xc3\xa9\x1b[2J\n\xff"), "caf\xc3\xa9\\x1b[2J\\x0a\\xff");
}

}  // namespace
}  // namespace lockstep::test
