// From encoded records to examples, in memory and in prepared files.
#include <fmt/core.h>

#include <numeric>

#include "io/examples/held_examples.hpp"
#include "io/examples/spelled_tokens.hpp"
#include "tests/io/data/prepared_data.hpp"

namespace lockstep::test {
namespace {

ExampleRules first_release_rules(Index max_length) {
  return {.vocabulary = 397, .max_length = max_length, .follows_first_release = true};
}

Example counting_up(Index length, Index prompt = 0) {
  Example example{std::vector<Token>(length), {}};
  std::iota(example.ids.begin(), example.ids.end(), 10);
  example.labels = example.ids;
  std::fill_n(example.labels.begin(), prompt, no_target);
  return example;
}

std::shared_ptr<ExampleSource> held_from(const std::vector<EncodedRecord>& records,
                                         const ExampleRules& rules) {
  auto held = std::make_shared<HeldExamples>(rules);
  const auto file = std::make_shared<RecordFile>(RecordFile{"a.jsonl"});
  Index line = 0;
  for (const EncodedRecord& record : records) held->add(record, {file, ++line, {}});
  held->finish(ReadingRanks::alone());
  return held;
}

std::vector<Token> predicted_in(const Dataset& data) {
  std::vector<Token> all;
  for (Index number = 0; number < data.examples(); ++number) {
    const std::vector<Token> labels = data.example(number).labels;
    all.insert(all.end(), labels.begin() + 1, labels.end());
  }
  return all;
}

TEST(LongTexts, MakeEveryTokenATargetOnce) {
  for (const Index max_length : {2, 3, 8}) {
    for (Index length = 2; length < 24; ++length) {
      const Example whole = counting_up(length);
      const Dataset data({held_from({{{whole}}}, rules_for(max_length))});
      EXPECT_EQ(predicted_in(data), std::vector(whole.ids.begin() + 1, whole.ids.end()));
      EXPECT_EQ(data.counts().targets, length - 1);
      EXPECT_EQ(data.counts().longest_row, std::min(length, max_length));
      EXPECT_EQ(data.counts().further_rows, data.examples() - 1);
      EXPECT_EQ(data.counts().cut_rows + data.counts().rows_without_target, 0);
      // A row that starts with no target would be taken for a chat.
      const Example last = data.example(data.examples() - 1);
      EXPECT_EQ(last.labels, last.ids);
    }
  }
}

TEST(LongTexts, AreNotExchangesNorThoseOfTheFirstRelease) {
  for (const auto& [prompt, rules] : {std::pair{3, rules_for(8)}, {0, first_release_rules(8)}}) {
    const Dataset data({held_from({{{counting_up(20, prompt)}}}, rules)});
    ASSERT_EQ(data.examples(), 1);
    EXPECT_EQ(data.example(0).ids, counting_up(8).ids);
    EXPECT_EQ(data.counts().cut_rows, 1);
  }
}

TEST(LongTexts, GoOnInFilesOfTheFirstRelease) {
  const auto read = [](const char* name, const ExampleRules& rules) {
    return DataReader(fixture("tied"), rules, {}).read({fixture("long-texts-v1") / name});
  };
  EXPECT_EQ(tokens_of_all(read("tokens.h5", first_release_rules(8))),
            tokens_of_all(read("records.jsonl", first_release_rules(8))));
  // Such a file does not tell its texts from ids that were given beside them.
  const Dataset whole = read("records.jsonl", rules_for(999));
  for (const Index max_length : {5, 8}) {
    const Dataset prepared = read("tokens.h5", rules_for(max_length));
    EXPECT_EQ(predicted_in(prepared), predicted_in(whole));
    EXPECT_EQ(prepared.counts().targets, whole.counts().targets);
    EXPECT_EQ(prepared.counts().cut_rows, 0);
  }
  EXPECT_EQ(read("records.jsonl", rules_for(8)).counts().cut_rows, 1) << "ids stay one example";
  // The fingerprint in the file is the one that release 0.1.0 gave its runs.
  const std::uint64_t first = read("tokens.h5", first_release_rules(8)).fingerprint();
  EXPECT_EQ(read("records.jsonl", first_release_rules(8)).fingerprint(), first);
  EXPECT_NE(read("tokens.h5", rules_for(8)).fingerprint(), first);
}

std::vector<EncodedRecord> records_of_every_kind() {
  Example asked = counting_up(14, 10);
  asked.prompt_texts = {{1, 3}, {4, 8}};
  Example masked_late = counting_up(24);
  masked_late.labels[16] = masked_late.labels[21] = no_target;
  Example given = counting_up(22);
  given.is_given = true;
  return {{{counting_up(5)}},       {{counting_up(20)}},
          {.left_out = "rejected"}, {{counting_up(6, 4), asked}},
          {{masked_late}},          {{counting_up(12, 2)}},
          {.left_out = "rejected"}, {{given}}};
}

TEST(StoredExamples, KnowTheirRecords) {
  const auto held = held_from(records_of_every_kind(), rules_for(16));
  std::vector<Index> records(held->size());
  for (Index number = 0; number < held->size(); ++number) records[number] = held->record_of(number);
  EXPECT_THAT(records, ElementsAre(0, 1, 1, 3, 3, 4, 4, 5, 7));
  EXPECT_EQ(held->records(), 8);
  EXPECT_EQ(held->origin(4), "a.jsonl line 4");
  EXPECT_THAT(held->summary.counts.left_out, ElementsAre(testing::Pair("rejected", 2)));
}

void expect_same_from_file(const std::vector<EncodedRecord>& records, const Path& file,
                           const ExampleRules& rules) {
  const auto held = held_from(records, rules);
  const std::shared_ptr<const ExampleSource> mapped =
      open_prepared_file(file, RecordEncoder(fixture("tied"), rules, {}));
  const Dataset wanted({held});
  const Dataset found({mapped});
  ASSERT_EQ(tokens_of_all(found), tokens_of_all(wanted));
  EXPECT_EQ(counts_in(found), counts_in(wanted));
  EXPECT_EQ(found.fingerprint(), wanted.fingerprint());
  EXPECT_EQ(mapped->records(), held->records());
  for (Index number = 0; number < held->size(); ++number) {
    EXPECT_EQ(mapped->record_of(number), held->record_of(number));
    EXPECT_EQ(mapped->length(number), held->length(number));
    EXPECT_EQ(mapped->facts(number).continues_text, held->facts(number).continues_text);
  }
}

TEST(StoredExamples, AreTheSameFromAPreparedFileWhateverRulesCountedIt) {
  const Scratch scratch;
  const std::vector<ExampleRules> all_rules{rules_for(8),           rules_for(16),
                                            rules_for(99),          {397, 16, 7},
                                            {397, 99, 7},           {397, 8, 0, false, {}, true},
                                            first_release_rules(8), first_release_rules(99)};
  const std::vector<EncodedRecord> texts{
      {{counting_up(20)}}, {{counting_up(3)}}, {{counting_up(9)}}};
  for (const std::vector<EncodedRecord>& records : {records_of_every_kind(), texts}) {
    for (std::size_t used = 0; !all_rules[used].follows_first_release; ++used) {
      PreparedWriter writer(scratch / "a.h5", all_rules[used]);
      for (const EncodedRecord& record : records) writer.add(record);
      writer.publish(TextEncoder(fixture("tied"), "auto").vocabulary_fingerprint(), "auto");
      for (std::size_t wanted = 0; wanted < all_rules.size(); ++wanted) {
        SCOPED_TRACE(fmt::format("rules {}, then {}", used, wanted));
        expect_same_from_file(records, scratch / "a.h5", all_rules[wanted]);
      }
    }
  }
}

TEST(StoredExamples, GiveOnePromptForEachRecord) {
  const Scratch scratch;
  PreparedWriter writer(scratch / "a.h5", rules_for(16));
  for (const EncodedRecord& record : records_of_every_kind()) writer.add(record);
  writer.publish(TextEncoder(fixture("tied"), "auto").vocabulary_fingerprint(), "auto");
  const std::vector<Prompt> prompts =
      DataReader(fixture("tied"), rules_for(16), {})
          .read_prompts({scratch / "a.h5", scratch / "a.h5"}, std::vector<Index>{1, 3, 8});
  ASSERT_EQ(prompts.size(), 3U);
  EXPECT_EQ(prompts[0].ids, counting_up(16).ids);
  EXPECT_EQ(prompts[1].ids, counting_up(10).ids);
  EXPECT_EQ(prompts[2].ids, counting_up(5).ids);
}

TEST(SpelledTokens, AreRefusedInMostRecordsOfAFile) {
  // A letter is a record of that file, and a capital one spells a token.
  const auto notes_of = [](const std::string& records) {
    SpelledTokens spelled;
    for (const char letter : records) {
      spelled.add({.examples = {counting_up(2)}, .spelled_token = letter < 'a' ? "<s>" : ""},
                  letter == 'a' || letter == 'A' ? "a.txt" : "b.txt");
    }
    std::vector<std::string> notes;
    spelled.finish(notes);
    return notes;
  };
  EXPECT_THAT(notes_of("aab"), testing::IsEmpty());
  EXPECT_THAT(notes_of("AAaaB"), ElementsAre(HasSubstr("3 records spell a special token")));
  EXPECT_THAT(refusal([&] { notes_of("AaAbbbbbb"); }),
              AllOf(HasSubstr("a.txt: 2 of its 3 records"), HasSubstr("<s>"),
                    HasSubstr("--parse-special-tokens true"), HasSubstr("--template none"),
                    HasSubstr("--parse-special-tokens false")));
  EXPECT_THAT(refusal([&] { notes_of("aaaaaaBB"); }), HasSubstr("b.txt: 2 of its 2 records"));
  EXPECT_THAT(refusal([&] { notes_of(std::string(10'001, 'A')); }),
              HasSubstr("10000 of its first 10000 records"));
}

TEST(SpelledTokens, AreAcceptedOnceTheUserHasChosenAndInRunsOfTheFirstRelease) {
  const std::string records = "{\"text\": \"the</s>\"}\n{\"text\": \"ranks</s>\"}\n";
  EXPECT_THAT(refusal([&] { read_data(records); }), HasSubstr("data.jsonl: 2 of its 2 records"));
  EXPECT_EQ(read_data(records, {.encoding = {.has_chosen_parsing = true}}).examples(), 2);
  EXPECT_EQ(read_data(records, {.encoding = {.follows_first_release = true}}).examples(), 2);
}

}  // namespace
}  // namespace lockstep::test
