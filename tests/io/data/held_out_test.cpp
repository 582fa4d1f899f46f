#include "io/data/held_out.hpp"

#include <numeric>
#include <random>
#include <set>

#include "io/data/short_names.hpp"
#include "tests/io/data/data_files.hpp"

namespace lockstep::test {
namespace {

/// Each record is a list of examples, and each example is one id, twice.
class ListedRecords : public ExampleSource {
 public:
  explicit ListedRecords(const std::vector<std::vector<Token>>& records, Index mapped_tokens = 0)
      : records_(std::ssize(records)), is_mapped_(mapped_tokens > 0) {
    for (Index record = 0; record < records_; ++record) {
      for (const Token id : records[record]) examples_.emplace_back(record, id);
    }
    summary.counts.add(ExampleFacts{2, 1}, std::ssize(examples_));
    if (is_mapped_) summary.counts.tokens = mapped_tokens;
    files.push_back({"listed"});
  }

  Index size() const override { return std::ssize(examples_); }
  Example example(Index number) const override {
    ++reads;
    const std::vector<Token> ids(2, examples_.at(number).second);
    return {ids, ids};
  }
  ExampleFacts facts(Index /*number*/) const override { return {2, 1}; }
  std::string origin(Index number) const override { return std::to_string(number); }
  Index records() const override { return records_; }
  Index record_of(Index number) const override { return examples_.at(number).first; }
  Index bytes() const override { return 0; }
  bool is_mapped() const override { return is_mapped_; }

  mutable Index reads = 0;

 private:
  Index records_;
  bool is_mapped_;
  std::vector<std::pair<Index, Token>> examples_;
};

Dataset data_of_records(const std::vector<std::vector<Token>>& records) {
  return Dataset({std::make_shared<ListedRecords>(records)});
}

std::vector<std::vector<Token>> single_records(Token first, int count) {
  std::vector<std::vector<Token>> records(count);
  for (std::vector<Token>& record : records) record = {first++};
  return records;
}

std::set<Token> set_of_ids(const Dataset& data) {
  std::set<Token> ids;
  for (Index number = 0; number < data.examples(); ++number)
    ids.insert(data.example(number).ids[0]);
  return ids;
}

TEST(HoldingOut, KeepsRecordsWholeAndRepeatsTogether) {
  Index leaks_of_first_release = 0;
  for (unsigned seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    std::vector<std::vector<Token>> records(150);
    for (std::vector<Token>& record : records) {
      record.resize(random() % 4);
      for (Token& id : record) id = static_cast<Token>(random() % 900);
    }
    const Dataset whole = data_of_records(records);
    Dataset train = whole;
    const Dataset held = hold_out(train, 0.2, seed);
    EXPECT_EQ(held.examples() + train.examples(), whole.examples());
    EXPECT_EQ(held.examples(), ceil_div(whole.examples(), 5));
    const std::set<Token> trained = set_of_ids(train);
    for (const Token id : set_of_ids(held)) EXPECT_FALSE(trained.contains(id));
    Index examples_of_held_records = 0;
    for (const Index record : held.held_out_records()) {
      examples_of_held_records += std::ssize(records.at(record));
    }
    EXPECT_EQ(examples_of_held_records, held.examples());
    EXPECT_EQ(Overlap::of(held, train).examples, 0);

    Dataset earlier = whole;
    const Dataset earlier_held = hold_out(earlier, 0.2, seed, true);
    leaks_of_first_release += Overlap::of(earlier_held, earlier).examples;
  }
  EXPECT_GT(leaks_of_first_release, 20);
}

TEST(HoldingOut, SplitsDataWithoutRepeatsAsTheFirstReleaseDid) {
  Dataset train = data_of_records(single_records(0, 57));
  Dataset earlier = train;
  const Dataset held = hold_out(train, 0.3, 4);
  const Dataset earlier_held = hold_out(earlier, 0.3, 4, true);
  EXPECT_EQ(set_of_ids(held), set_of_ids(earlier_held));
  EXPECT_EQ(held.fingerprint(), earlier_held.fingerprint());
  EXPECT_EQ(train.fingerprint(), earlier.fingerprint());
}

TEST(HoldingOut, PassesOverGroupsThatAreFarTooLarge) {
  std::vector<std::vector<Token>> records = single_records(1, 20);
  records.insert(records.begin(), 80, {0});
  for (unsigned seed = 0; seed < 10; ++seed) {
    Dataset train = data_of_records(records);
    EXPECT_EQ(hold_out(train, 0.1, seed).examples(), 10);
    EXPECT_TRUE(set_of_ids(train).contains(0));
  }
  Dataset two_texts = data_of_records({{1, 2, 3, 4, 5}, {6, 7, 8}});
  EXPECT_THAT(set_of_ids(hold_out(two_texts, 0.01, 0)), ElementsAre(6, 7, 8));
  Dataset one_text = data_of_records({{1, 2, 3, 4, 5}});
  EXPECT_THAT(refusal([&] { hold_out(one_text, 0.2, 0); }), HasSubstr("whole records"));
}

TEST(HoldingOut, TakesTheFractionOfEachSourceWithRepeatsInOthers) {
  for (unsigned seed = 0; seed < 10; ++seed) {
    const std::vector<Index> weights{1, 1, 1, 1};
    Dataset train = Dataset::mixed(
        {data_of_records(single_records(0, 100)), data_of_records(single_records(90, 40)),
         data_of_records(single_records(200, 10)), data_of_records({{300}})},
        {"a", "b", "c", "d"}, weights);
    const Dataset held = hold_out(train, 0.1, seed);
    std::vector<Index> sizes;
    for (const Dataset::Section& section : held.sections()) sizes.push_back(section.examples);
    EXPECT_THAT(sizes, ElementsAre(10, 4, 1, 0));
    const std::set<Token> trained = set_of_ids(train);
    for (const Token id : set_of_ids(held)) EXPECT_FALSE(trained.contains(id));
    EXPECT_EQ(train.sections()[1].counts.value().targets, 36);
  }
}

TEST(HoldingOut, ReadsNoRowOfTokenFilesPastTheLimit) {
  const std::vector<std::vector<Token>> records(50, {1, 1});
  const auto large = std::make_shared<ListedRecords>(records, most_searched_tokens + 1);
  Dataset train({large});
  const Dataset held = hold_out(train, 0.1, 0);
  EXPECT_EQ(held.examples(), 10);
  EXPECT_EQ(held.held_out_records().size(), 5U);
  EXPECT_EQ(Overlap::of(held, train).examples, 0);
  EXPECT_FALSE(is_searched_whole(train));
  EXPECT_EQ(large->reads, 0);

  Dataset searched({std::make_shared<ListedRecords>(records, most_searched_tokens)});
  EXPECT_THAT(refusal([&] { hold_out(searched, 0.1, 0); }), HasSubstr("with their repeats"));
}

TEST(HoldingOut, CountsEachEvaluationExampleThatIsTrainedOn) {
  const Overlap overlap = Overlap::of(data_of_records({{1}, {2}, {3}, {3}, {4}}),
                                      data_of_records({{3}, {9}, {2}, {2}}));
  EXPECT_EQ(overlap.examples, 3);
  EXPECT_EQ(overlap.first, 1);
  EXPECT_EQ(overlap.first_in_training, 2);
}

TEST(ShortNames, TellPathsApartAndArePrintable) {
  EXPECT_THAT(short_names({"/d/a.csv", "/e/b/", "/f/*.txt"}), ElementsAre("a.csv", "b", "f/*.txt"));
  EXPECT_THAT(short_names({"/d/x/test", "/d/y/./test", "/d/x/test"}),
              ElementsAre("x/test", "y/test", "x/test (2)"));
  EXPECT_THAT(short_names({"/d/\xff\n\"", "/d/" + std::string(250, 'a')}),
              ElementsAre("\\xff\\x0a\"", "..." + std::string(200, 'a')));
}

}  // namespace
}  // namespace lockstep::test
