// From records to rows: their kinds, cutting, labels, splitting, packing and prompts.
#include <fmt/core.h>

#include <numeric>
#include <random>
#include <set>

#include "io/data/held_out.hpp"
#include "io/data/labels.hpp"
#include "io/data/packing.hpp"
#include "tests/io/data/data_files.hpp"

namespace lockstep::test {
namespace {

std::vector<Token> first_ids(const Dataset& data) {
  std::vector<Token> ids(data.examples());
  for (Index number = 0; number < data.examples(); ++number)
    ids[number] = data.example(number).ids.at(0);
  return ids;
}

TEST(Records, OfEveryKindMakeTheSameChat) {
  const std::vector<Message> turns{
      {"system", "s"}, {"user", "a"}, {"assistant", "b"}, {"user", "c\nd"}, {"assistant", "e"}};
  const Example wanted = TextEncoder(fixture("tied"), "auto").chat({turns}).at(0);
  for (
      const char* record :
      {R"({"messages": [{"role": "system", "content": "s"}, {"role": "user", "content": "a"},
            {"role": "assistant", "content": "b", "tool_calls": null}, {"role": "user", "content":
            [{"type": "text", "text": "c\nd"}]}, {"role": "assistant", "content": "e"}]})",
       R"({"system": "s", "tools": "", "conversations": [{"from": "human", "value": "a"}, {"from": "gpt",
            "value": "b"}, {"from": "human", "value": "c\nd"}, {"from": "gpt", "value": "e"}]})",
       R"({"instruction": "c", "input": "d", "output": "e", "system": "s", "history": [["a", "b"]]})"}) {
    const Example found = read_data(fmt::format("[{}]", record), {}, rules_for(999)).example(0);
    EXPECT_EQ(found.ids, wanted.ids) << record;
    EXPECT_EQ(found.labels, wanted.labels) << record;
  }
}

TEST(Records, OfAlpacaTakeItsTemplateOverTheirText) {
  const char* record = R"({"instruction": "a", "input": null, "output": "b", "text": "c"})";
  EXPECT_EQ(read_data(record, {.encoding = {.chat_template = "alpaca"}}, rules_for(999))
                .example(0)
                .labels,
            TextEncoder(fixture("tied"), "alpaca").chat(shortest_chat()).at(0).labels);
}

TEST(Records, CannotTargetWhatTheModelNeverPredicts) {
  const ExampleRules rules{397, 64, 0, false, {7, 9}};
  EXPECT_EQ(read_data(R"({"input_ids": [9, 7, 1], "labels": [9, -100, 1]})", {}, rules).rows(), 1);
  EXPECT_THAT(refusal([&] { read_data(R"({"input_ids": [1, 9]})", {}, rules); }),
              HasSubstr("line 1: token 9 at position 1 cannot be a target"));
}

const char* const long_prompt =
    R"({"input_ids": [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12],)"
    R"( "labels": [-100, -100, -100, -100, -100, -100, -100, -100, -100, -100, 11, 12]})";

TEST(Cutting, ReportsARowThatLosesEveryTarget) {
  const Dataset data =
      read_data(fmt::format("{{\"input_ids\": [1, 2]}}\n{}", long_prompt), {}, rules_for(8));
  EXPECT_EQ(data.counts().targets, 1);
  EXPECT_EQ(data.counts().cut_rows, 1);
  EXPECT_EQ(data.counts().rows_without_target, 1);
  EXPECT_THAT(data.counts().first_without_target, HasSubstr("data.jsonl line 2"));
  EXPECT_TRUE(data.micro_batches(std::vector<Index>{1}, 1).empty());
}

TEST(Cutting, APromptKeepsItsStartAndItsResponse) {
  const Dataset data = read_data(long_prompt, {}, {397, 8, 3});
  EXPECT_THAT(data.example(0).ids, ElementsAre(1, 2, 3, 11, 12));
  EXPECT_THAT(data.example(0).labels, ElementsAre(-100, -100, -100, 11, 12));
  EXPECT_EQ(data.counts().cut_prompts, 1);
  EXPECT_EQ(data.counts().cut_rows, 0);
}

TEST(Labels, ComeWithTextsPairsOrTokens) {
  const auto read = [](const char* name, const char* text, const RecordFormat& format = {}) {
    Dataset data = read_file(name, text, format, rules_for(64, true));
    data.set_labels({"0", "1"});
    return data;
  };
  const Dataset pair = read("a.jsonl", R"({"sentence1": "a", "sentence2": "b c", "label": 1})");
  bool was_cut = false;
  const std::string second = "b c";
  EXPECT_EQ(pair.example(0).ids,
            TextEncoder(fixture("tied"), "none").to_classify("a", &second, 64, was_cut).ids);
  EXPECT_EQ(pair.label_of(0), 1);
  EXPECT_EQ(
      read("a.tsv", "Quality\t#1 ID\t#2 ID\t#1 String\t#2 String\n1\t7\t8\ta\tb c").fingerprint(),
      pair.fingerprint());
  EXPECT_EQ(
      read("a.csv", "y,p,q\n1.0,a,b c", {.text_field = "p", .pair_field = "q", .label_field = "y"})
          .fingerprint(),
      pair.fingerprint());
  EXPECT_NE(read("a.csv", "label,text\n1,a").fingerprint(), pair.fingerprint());

  const MicroBatch batch =
      read("a.jsonl", R"({"input_ids": [4, 5, 6], "token_type_ids": [0, 0, 1], "label": 1}
                                              {"input_ids": [7], "labels": 0})")
          .micro_batches(std::vector<Index>{0, 1}, 2)
          .at(0);
  EXPECT_THAT(batch.first_lengths, ElementsAre(2, 1));
  EXPECT_THAT(batch.target_positions, ElementsAre(0, 3));
  EXPECT_THAT(batch.target_tokens, ElementsAre(1, 0));
  EXPECT_THAT(refusal([&] { read("a.csv", "text,label\na,1\nb,2"); }),
              HasSubstr("a.csv line 3: the label \"2\" is not one of: 0, 1"));
}

TEST(Labels, SortByValueAndMayBeGivenByPlace) {
  EXPECT_THAT(sorted_labels({{"10", ""}, {"9", ""}, {"-1", ""}, {"9", ""}}),
              ElementsAre("-1", "9", "10"));
  EXPECT_THAT(sorted_labels({{"yes", ""}, {"no", ""}}), ElementsAre("no", "yes"));
  EXPECT_THAT(refusal([] {
                refuse_stray_labels({{"0", "a"}, {"about 1", "b"}, {"1", "c"}});
              }),
              HasSubstr("b: the label"));
  EXPECT_THAT(refusal([] {
                refuse_stray_labels({{"yes", "a"}, {"NaN", "b"}});
              }),
              HasSubstr("b: the label"));
  EXPECT_EQ(class_of({"1", ""}, {"same", "other"}), 1);
  EXPECT_THAT(refusal([] { class_of({"0", ""}, {"1", "2"}); }), HasSubstr("is not one of"));
}

TEST(HoldingOut, PartsTheExamplesBySeedAndKeepsTheirOrder) {
  std::string lines;
  std::vector<Token> all(60);
  std::iota(all.begin(), all.end(), 0);
  for (const Token id : all)
    lines += Json{{"input_ids", std::vector<Token>(1 + id % 5, id)}}.dump() + "\n";
  const Dataset whole = read_data(lines);
  std::set<std::vector<Token>> splits;
  for (int seed = 0; seed < 40; ++seed) {
    const int count = 5 + seed / 8 * 12;
    Dataset train = whole;
    const Dataset held = hold_out(train, count / 60.0, seed);
    std::vector<Token> merged;
    std::ranges::merge(first_ids(train), first_ids(held), std::back_inserter(merged));
    EXPECT_EQ(merged, all);
    EXPECT_EQ(held.examples(), count);
    Index targets = 0;
    for (const Token id : first_ids(train)) targets += id % 5;
    EXPECT_EQ(train.counts().targets, targets);
    EXPECT_EQ(held.counts().targets, whole.counts().targets - targets);
    splits.insert(first_ids(held));
  }
  EXPECT_EQ(splits.size(), 40U);
}

TEST(ClosingTokens, FollowAnAnswerOrTheLineEndAfterIt) {
  Dataset data = read_data(R"({"input_ids": [1, 2, 3], "labels": [-100, 2, -100]}
                              {"input_ids": [1, 2, 3, 4], "labels": [-100, 2, -100, -100]})");
  data.close_answers_with(9, 64);
  EXPECT_THAT(data.micro_batches(std::vector<Index>{0, 1}, 2).at(0).target_tokens,
              ElementsAre(2, 9, 2));
}

TEST(Packing, KeepsExamplesApart) {
  Dataset data = read_data("{\"input_ids\": [1, 2, 3]}\n{\"input_ids\": [4, 5]}");
  data.pack(5);
  ASSERT_EQ(data.rows(), 1);
  EXPECT_EQ(data.examples(), 2);
  const MicroBatch batch = data.micro_batches(std::vector<Index>{0}, 1).at(0);
  EXPECT_THAT(batch.row_starts, ElementsAre(0, 3, 5));
  EXPECT_THAT(batch.examples, ElementsAre(0, 1));
  EXPECT_THAT(batch.target_tokens, ElementsAre(2, 3, 5));
  EXPECT_EQ(data.largest_batch(1).rows, 2);
}

TEST(Packing, PlacesEveryExampleOnceAndFillsRows) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    std::mt19937 random(seed);
    constexpr Index capacity = 2048;
    std::vector<Index> lengths(2500);
    const Index shortest = Index{30} * seed;
    for (Index& length : lengths)
      length = random() % 99 == 0 ? capacity : shortest + random() % 600;
    const Packing packing = Packing::of(
        2500, [&](Index at) { return lengths[at]; }, capacity);
    const Index rows = std::ssize(packing.row_starts) - 1;
    Index total = 0;
    for (Index row = 0; row < rows; ++row) {
      const Index before = total;
      for (Index at = packing.row_starts[row]; at < packing.row_starts[row + 1]; ++at) {
        total += std::exchange(lengths[packing.examples[at]], -capacity);
      }
      EXPECT_LE(total - before, packing.most_tokens);
    }
    EXPECT_LE(packing.most_tokens, capacity);
    EXPECT_EQ(std::ssize(packing.examples), std::ranges::count(lengths, -capacity));
    EXPECT_EQ(packing.examples.size(), lengths.size());
    EXPECT_GE(100 * total, 97 * rows * capacity) << "seed " << seed;
  }
}

// Other rows would be another run, which no checkpoint could resume.
TEST(Packing, FillsAGapWithTheEarliestBestFit) {
  const std::vector<Index> lengths{5, 3, 4, 2, 6, 3, 1, 4, 8, 2, 5};
  const Packing packing = Packing::of(
      11, [&](Index at) { return lengths[at]; }, 9);
  EXPECT_THAT(packing.examples, ElementsAre(0, 2, 1, 3, 7, 4, 5, 6, 8, 9, 10));
  EXPECT_THAT(packing.row_starts, ElementsAre(0, 2, 5, 7, 9, 11));
}

TEST(Prompts, AreWhatTrainingPutsBeforeTheAnswer) {
  const Scratch scratch;
  const Path answered = scratch.write("a.jsonl", R"({"prompt": "the ranks", "response": "same"}
      {"instruction": "the", "input": "ranks", "output": "same"}
      {"messages": [{"role": "user", "content": "the ranks"}, {"role": "assistant", "content": "same"}]})");
  const Path open = scratch.write("b.jsonl", R"({"prompt": "the ranks"}
      {"instruction": "the", "input": "ranks"}
      {"messages": [{"role": "user", "content": "the ranks"}]})");
  for (const char* chat_template : {"auto", "none", "alpaca"}) {
    const DataReader reader(fixture("tied"), rules_for(999),
                            {.encoding = {.chat_template = chat_template}});
    const Dataset data = reader.read({answered});
    const std::vector<Prompt> prompts = reader.read_prompts({answered, open});
    ASSERT_EQ(prompts.size(), 6U);
    for (Index number = 0; number < 6; ++number) {
      Example example = data.example(number % 3);
      example.ids.resize(std::ranges::count(example.labels, no_target));
      EXPECT_EQ(prompts[number].ids, example.ids) << chat_template << number;
      EXPECT_EQ(prompts[number].reference.value_or("none"), number < 3 ? "same" : "none");
    }
    EXPECT_EQ(reader.read_prompts({answered, open}, std::vector<Index>{4}).at(0).text,
              "the\nranks");
  }
}

TEST(Prompts, OfTokensPrecedeTheLastRunOfTargets) {
  const Scratch scratch;
  const Path file = scratch.write(
      "a.jsonl", R"({"input_ids": [1, 2, 3, 4, 5, 6], "labels": [-100, 2, -100, 4, 5, -100]}
                                                {"input_ids": [7, 8]})");
  const std::vector<Prompt> prompts =
      DataReader(fixture("untied"), rules_for(64), {}).read_prompts({file});
  EXPECT_THAT(prompts.at(0).ids, ElementsAre(1, 2, 3));
  EXPECT_THAT(prompts.at(0).reference_ids, ElementsAre(4, 5));
  EXPECT_THAT(prompts.at(1).ids, ElementsAre(7, 8));
}

}  // namespace
}  // namespace lockstep::test
