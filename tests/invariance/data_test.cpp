// Ranks share the reading of text, and must get what one rank reads alone.
#include <fmt/core.h>

#include "app/job/job_ranks.hpp"
#include "tests/io/data/prepared_data.hpp"
#include "tests/support/runtime.hpp"

namespace lockstep::test {
namespace {

class DataInvariance : public testing::Test {
 protected:
  static constexpr int records_in_chunk = 64;

  void SetUp() override {
    if (world().size() > 4) GTEST_SKIP() << "its time grows with the square of the ranks";
  }

  /// Enough chunks for every rank. Blanks fill them at little cost.
  static std::string many_records(const std::map<int, std::string>& replaced = {}) {
    std::string lines;
    for (int number = 0; number < records_in_chunk * (world().size() + 2); ++number) {
      const std::array<std::string, 3> kinds{
          fmt::format(R"("text": "the same bits on {} ranks, and on every other layout")", number),
          fmt::format(R"("prompt": "how many ranks", "response": "{}")", number),
          fmt::format(R"("input_ids": [5, 6, {}])", number % 397)};
      const auto own = replaced.find(number + 1);
      lines +=
          fmt::format("{{{:8192}}}\n", own == replaced.end() ? kinds[number % 3] : own->second);
    }
    return lines;
  }

  /// Only rank 0 has the contents, since no other may read them.
  Path write(const std::string& name, const std::string& contents) const {
    return scratch.write(name, world().rank() == 0 ? contents : "");
  }

  static DataReader reader_on(
      const ReadingRanks& ranks, const Path& model = fixture("tied"),
      std::function<void()> between_chunks = [] {}) {
    return {model, rules_for(16), {}, 1 + world().rank() % 2, std::move(between_chunks), ranks};
  }

  std::string agreed_error(const std::function<void()>& action) const {
    try {
      ranks.together(action);
    } catch (const AgreedError& error) {
      return error.what();
    }
    return "no error";
  }

  const Scratch scratch;
  // As if each host had two ranks.
  const JobRanks ranks{world(), world().split(world().rank() / 2, world().rank())};
  const DataReader lone_reader = reader_on(ReadingRanks::alone());
};

TEST_F(DataInvariance, TextGivesTheSameExamplesAndPromptsOnceOnEachHost) {
  const std::string table = "prompt,response\nhow many,as you like\n";
  const std::vector<Path> own{scratch.write("own.jsonl", many_records()),
                              scratch.write("own.csv", table)};
  const std::vector<Path> files{write("a.jsonl", many_records()), write("a.csv", table)};
  const DataReader reader = reader_on(ranks);
  std::optional<Dataset> found;
  ranks.together([&] { found = reader.read(files); });
  const Dataset wanted = lone_reader.read(own);
  EXPECT_GT(wanted.counts().further_rows, 0);
  EXPECT_EQ(tokens_of_all(found.value()), tokens_of_all(wanted));
  EXPECT_EQ(counts_in(found.value()), counts_in(wanted));
  EXPECT_EQ(found.value().fingerprint(), wanted.fingerprint());
  EXPECT_THAT(found.value().origin(wanted.examples() - 1), testing::EndsWith("a.csv line 2"));
  EXPECT_TRUE(reader.encoder().has_used_tokenizer()) << "this rank took no share";
  EXPECT_TRUE(reader.has_used_template());
  const bool has_neighbour = (world().rank() ^ 1) < world().size();
  EXPECT_EQ(found.value().bytes() < wanted.bytes() * 2 / 3, has_neighbour);

  std::vector<Index> numbers;
  for (Index number = 1; number < records_in_chunk * Index{world().size() + 2}; number += 3) {
    numbers.push_back(number);
  }
  std::vector<Prompt> prompts;
  ranks.together([&] { prompts = reader.read_prompts(files, numbers); });
  const std::vector<Prompt> wanted_prompts = lone_reader.read_prompts(own, numbers);
  ASSERT_EQ(prompts.size(), numbers.size());
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    EXPECT_EQ(prompts[i].ids, wanted_prompts[i].ids);
    EXPECT_EQ(prompts[i].reference, std::to_string(numbers[i]));
  }
}

TEST_F(DataInvariance, PreparingGivesTheSameFileAndExamples) {
  const Path text = scratch.write("a.jsonl", many_records());
  prepare_with(lone_reader, {text}, scratch / "own.h5");
  ranks.together([&] { prepare_with(reader_on(ranks), {text}, scratch / "all.h5"); });
  if (world().rank() == 0) {
    EXPECT_TRUE(read_bytes(scratch / "all.h5") == read_bytes(scratch / "own.h5"));
  }
  for (const Index max_length : {16, 9}) {
    const DataReader reader(
        fixture("tied"), rules_for(max_length), {}, 1, [] {}, ranks);
    ranks.together([&] {
      const Dataset found = reader.read({scratch / "own.h5"});
      const Dataset wanted = reader.read({text});
      EXPECT_EQ(tokens_of_all(found), tokens_of_all(wanted));
      EXPECT_EQ(found.fingerprint(), wanted.fingerprint());
    });
  }
}

TEST_F(DataInvariance, LittleTextLeavesTheTokenizerToOneRank) {
  const DataReader reader = reader_on(ranks);
  ranks.together([&] { reader.read({write("a.txt", "the ranks\n")}); });
  EXPECT_EQ(reader.encoder().has_used_tokenizer(), world().rank() == 0);
}

TEST_F(DataInvariance, TheFirstFaultOfTheDataIsReported) {
  const int line = 2 * records_in_chunk + 50;
  const Path file = write("a.jsonl", many_records({{line, R"("input_ids": [999])"},
                                                   {line + records_in_chunk / 2, "broken"}}) +
                                         "not a record\n");
  EXPECT_THAT(agreed_error([&] { reader_on(ranks).read({file}); }),
              AllOf(HasSubstr(fmt::format("a.jsonl line {}: token id 999", line)),
                    testing::Not(HasSubstr("on rank"))));
}

TEST_F(DataInvariance, AFaultOfOneRankEndsAll) {
  const Path file = write("a.jsonl", many_records());
  const bool is_last = world().rank() == world().size() - 1;
  EXPECT_THAT(agreed_error([&] {
                if (is_last) throw InputError("its own");
                reader_on(ranks).read({file});
              }),
              HasSubstr("its own"));
  int chunks = 0;
  const auto stop = [&] {
    if (++chunks == 3) throw Error("stopped", ExitCode::stopped);
  };
  EXPECT_EQ(agreed_error([&] { reader_on(ranks, fixture("tied"), stop).read({file}); }), "stopped");
  if (world().size() == 1) return;

  const Path model = scratch.copy_model("tied");
  Json tokenizer = read_json_object(model / "tokenizer.json");
  std::swap(tokenizer["model"]["vocab"]["a"], tokenizer["model"]["vocab"]["b"]);
  if (is_last) replace_file(model / "tokenizer.json", tokenizer.dump());
  EXPECT_THAT(agreed_error([&] { reader_on(ranks, model).read({file}); }),
              HasSubstr(fmt::format("on rank {}: the tokenizer", world().size() - 1)));
  EXPECT_THAT(agreed_error([&] {
                reader_on(ranks).read({is_last ? fixture("token-file-v1/tokens.h5") : file});
              }),
              HasSubstr("the data is not the same"));
  EXPECT_THAT(agreed_error([&] {
                if (!is_last) reader_on(ranks).read({file});
              }),
              HasSubstr("the data is not the same"));
}

}  // namespace
}  // namespace lockstep::test
