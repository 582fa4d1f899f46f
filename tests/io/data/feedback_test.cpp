// The records of the tasks after fine-tuning.
#include "tests/io/data/data_files.hpp"

namespace lockstep::test {
namespace {

ExampleRules rules_of(Task task, Index max_length = 64) {
  ExampleRules rules = rules_for(max_length, task == Task::reward);
  rules.task = task;
  return rules;
}

Dataset read_pairs(const std::string& lines, Index max_length = 64) {
  return read_data(lines, {}, rules_of(Task::dpo, max_length));
}

MicroBatch first_batch(const Dataset& data) {
  return data.micro_batches(std::vector<Index>{0}, 1).front();
}

TEST(Feedback, OfIdsIsTakenAsGiven) {
  const MicroBatch batch =
      first_batch(read_pairs(R"({"prompt_ids":[5,6],"chosen_ids":[7,8],"rejected_ids":[7,9,10]})"));
  EXPECT_THAT(batch.tokens, ElementsAre(5, 6, 7, 8, 5, 6, 7, 9, 10));
  EXPECT_THAT(batch.target_tokens, ElementsAre(7, 8, 7, 9, 10));
}

TEST(Feedback, GivesTheSameRowsInEachForm) {
  const std::string asks = R"({"role":"user","content":"Hi"})";
  const std::string yes = R"({"role":"assistant","content":"Yes"})";
  const std::string no = R"({"role":"assistant","content":"No"})";
  const std::string whole =
      R"("chosen":[)" + asks + "," + yes + R"(],"rejected":[)" + asks + "," + no + "]}";
  const std::string share_gpt =
      R"({"conversations":[{"from":"human","value":"Hi"}],)"
      R"("chosen":{"from":"gpt","value":"Yes"},"rejected":{"from":"gpt","value":"No"}})";
  const Words forms{
      R"({"prompt":[)" + asks + R"(],"chosen":[)" + yes + R"(],"rejected":[)" + no + "]}",
      "{" + whole, R"({"prompt":"Hi",)" + whole,
      R"({"Question":"Hi","Rejected":"No","Chosen":"Yes"})", share_gpt};
  for (const Task task : {Task::dpo, Task::reward}) {
    const auto read = [&](const std::string& name, const std::string& contents) {
      return read_file(name, contents, {}, rules_of(task)).fingerprint();
    };
    const std::uint64_t wanted =
        read("a.jsonl", R"({"prompt":"Hi","chosen":"Yes","rejected":"No"})");
    for (const std::string& line : forms) {
      EXPECT_EQ(read("a.jsonl", line), wanted) << line;
    }
    EXPECT_EQ(read("a.csv", "Prompt;Chosen;Rejected\r\n;;\r\nHi;Yes;No\r\n"), wanted);
    EXPECT_NE(read("a.jsonl", R"({"prompt":"Hi","chosen":"No","rejected":"Yes"})"), wanted);
  }
}

TEST(Feedback, ThatWouldTeachNothingIsReportedAndNotCounted) {
  const Dataset data = read_pairs(R"({"prompt_ids":[5],"chosen_ids":[7],"rejected_ids":[8]}
{"prompt_ids":[5],"chosen_ids":[7,8],"rejected_ids":[7,8]}
{"prompt_ids":[5,5,5,5],"chosen_ids":[7],"rejected_ids":[8]}
{"prompt_ids":[5,5],"chosen_ids":[7,7,8],"rejected_ids":[7,7,9]}
{"prompt":"Hi","chosen":" ","rejected":"No"})",
                                  4);
  EXPECT_EQ(data.rows(), 1);
  using testing::EndsWith;
  using testing::Pair;
  EXPECT_THAT(
      data.counts().first_left_out,
      ElementsAre(Pair("--seq-len 4 cuts an answer to nothing", EndsWith("line 3")),
                  Pair("an answer is empty", EndsWith("line 5")),
                  Pair("the two answers are equal", EndsWith("line 2")),
                  Pair("the two answers are equal within --seq-len 4", EndsWith("line 4"))));
}

TEST(Feedback, HasVerdictsScoresAndMarginsAsUsersWriteThem) {
  const auto value = [](Task task, const std::string& table) {
    return first_batch(read_file("a.csv", table, {}, rules_of(task))).row_values.front();
  };
  for (const std::string verdict : {"TRUE", "1", "yes"})
    EXPECT_EQ(value(Task::dpo, "prompt,completion,label\nHi,Yes," + verdict), 1) << verdict;
  EXPECT_EQ(value(Task::dpo, "prompt,completion,label\nHi,Yes,False"), 0);
  EXPECT_EQ(value(Task::reward, "prompt,completion,Score\nHi,Yes,-2.5"), -2.5);
  EXPECT_EQ(value(Task::reward, "prompt,chosen,rejected,margin\nHi,Yes,No,0.5"), 0.5);
}

TEST(Feedback, ThatIsAmbiguousIsRefused) {
  for (const auto& entry : std::vector<std::pair<std::string, std::string>>{
           {R"({"prompt":"Hi","completion":"Yes"})", R"("chosen" with "rejected")"},
           {R"({"prompt":"Hi","completion":"Yes","label":0.5})", "label"},
           {R"({"prompt":"Hi","chosen":"Yes","rejected":"No","margin":1})", "--task reward"},
           {R"({"chosen":"Yes","rejected":"No"})", "a prompt"},
           {R"({"q":"2+2?","chosen":"It is 4","rejected":"It is 5"})", "if this is it"},
           {R"({"prompt":"Hi","chosen":"Yes","rejected":"No"}
{"prompt":"Hi","completion":"Yes","label":true})",
            "a run takes one kind"}}) {
    EXPECT_THAT(refusal([&] { read_pairs(entry.first); }), HasSubstr(entry.second));
  }
}

TEST(Feedback, APromptKeepsItsOtherFieldsForTheRewardsAndNeverShowsItsAnswer) {
  const auto read = [](const std::string& line) {
    return read_data(line, {}, rules_of(Task::grpo));
  };
  const Dataset data = read(R"({"question":"Hi","answer":"42","level":3})");
  EXPECT_EQ(data.record(0),
            R"({"prompt":"Hi","record":{"answer":"42","level":3},"reference":"42"})");
  const Dataset chat =
      read(R"({"messages":[{"role":"user","content":"Hi"},{"role":"assistant","content":"42"}]})");
  for (const Dataset* each : {&data, &chat})
    EXPECT_EQ(first_batch(*each).tokens, read(R"({"prompt":"Hi"})").example(0).ids);
}

}  // namespace
}  // namespace lockstep::test
