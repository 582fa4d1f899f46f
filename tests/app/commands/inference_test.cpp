// generate, and the figures that evaluation adds for classifiers and for generated answers.
#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

class Inference : public testing::Test {
 protected:
  Scratch scratch;
  const Path chats = scratch.write("chats.jsonl", R"({"prompt": "one two", "response": "three"}
{"prompt": "四", "response": "五 六"}
{"prompt": "seven </script>", "response": "eight"}
)");
  const Words model{"--model", model_with_a_decoder(), "--seq-len=64"};

  Path model_with_a_decoder() const {
    Path folder = scratch.copy_model("tied");
    Json tokenizer = read_json_object(folder / "tokenizer.json");
    tokenizer["decoder"] = {{"type", "ByteLevel"}};
    scratch.write("tied/tokenizer.json", tokenizer.dump());
    return folder;
  }

  Words classify(const std::string& out) const {
    return {"train", "--task=classify", "--data", fixture("labelled-rows.jsonl"),
            "--out", scratch / out};
  }
};

TEST_F(Inference, GeneratePrintsOneLineAPromptWhateverTheLayout) {
  const Words generate =
      Words{"generate", "--top-p=0.9", "--generate-batch=1", "--max-new-tokens=5"} + model;
  const std::vector<Json> lines =
      succeed(1, generate + Words{"--prompt", "one two", "四"}).results();
  ASSERT_EQ(lines.size(), 2U);
  EXPECT_EQ(lines[1]["prompt"], "四");
  EXPECT_FALSE(lines[1].contains("reference"));
  const std::vector<Json> from_file =
      succeed(2, generate + Words{"--data", chats, "--zero=3", "--offload-params=disk"}).results();
  ASSERT_EQ(from_file.size(), 3U);
  EXPECT_EQ(from_file[1]["answer_ids"], lines[1]["answer_ids"]);
  EXPECT_EQ(from_file[1]["reference"], "五 六");
}

TEST_F(Inference, EvaluatingBySamplingScoresAnswersAndChangesNoTrainingBit) {
  const Words train = Words{"train", "--data", chats, "--steps=60", "--lr=1e-2"} + model;
  succeed(1, train + Words{"--out", scratch / "plain"});
  succeed(2, train + Words{"--out", scratch / "run", "--eval-data", chats, "--eval-every=30",
                           "--eval-generate=true", "--temperature=0.1", "--zero=3",
                           "--offload-optimizer=host"});
  EXPECT_EQ(logged_steps(scratch / "run"), logged_steps(scratch / "plain"));
  const Json last = read_lines(scratch / "run/eval.jsonl").back();
  EXPECT_EQ(last["rouge_l"], 1);
  EXPECT_EQ(last["exact_match"], 1);
  const std::vector<Json> answers = read_lines(scratch / "run/answers/step-00000060.jsonl");
  ASSERT_EQ(answers.size(), 3U);
  EXPECT_EQ(answers[1]["answer"], "五 六");
  EXPECT_EQ(answers[1]["complete"], true);

  const Json untrained = succeed(1, Words{"eval", "--data", chats, "--eval-generate=true",
                                          "--answers", scratch / "answers.jsonl"} +
                                        model)
                             .results()
                             .at(0);
  EXPECT_EQ(untrained["exact_match"], 0);
  EXPECT_EQ(read_lines(scratch / "answers.jsonl").size(), 3U);
}

TEST_F(Inference, RefusesAPromptThatLeavesNoRoom) {
  EXPECT_THAT(error_of(run(program(2) + Words{"generate", "--model", fixture("tied"), "--prompt",
                                              "a b c d e f", "--seq-len=4"}),
                       2),
              HasSubstr("leaves no room for an answer"));
}

TEST_F(Inference, AClassifierScoresAlikeOnEveryLayoutAndAfterItsExport) {
  const Words options{"--model",
                      fixture("families/bert"),
                      "--init=random",
                      "--steps=40",
                      "--lr=5e-3",
                      "--micro-batch=3",
                      "--global-batch=17",
                      "--eval-data",
                      fixture("labelled-rows.jsonl")};
  const std::vector<Json> steps =
      succeed(2, classify("run") + options + Words{"--zero=3"}).results();
  EXPECT_NEAR(steps.front()["loss"].get<double>(), std::log(3), 0.02);
  Json during = read_lines(scratch / "run/eval.jsonl").back();
  EXPECT_GT(during["accuracy"], 0.9);
  during.erase("step");
  EXPECT_EQ(succeed(1, {"eval", "--config", scratch / "run/recipe.yaml", "--model",
                        scratch / "run/model"})
                .results()
                .at(0),
            during);
  const Json config = read_json_object(scratch / "run/model/config.json");
  EXPECT_EQ(config["architectures"], Json::array({"BertForSequenceClassification"}));
  EXPECT_EQ(config["id2label"].size(), 3U);
}

}  // namespace
}  // namespace lockstep::test
