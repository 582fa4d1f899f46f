// --add-tokens through every command that takes a model.
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

class NewTokens : public ResumableRun {
 protected:
  static Json loss_of(const Words& options) {
    return succeed(1, Words{"eval", "--threads=1"} + options).results().at(0)["loss"];
  }
  Json logged_loss() const { return read_lines(out / "eval.jsonl").back()["loss"]; }

  Path texts = scratch.write("texts.jsonl", R"({"text": "<|a|>one<|b|> two <s>"}
{"text": "three <|b|><|turn|>"}
{"text": "<|a|><|a|> four"}
)");
  Words added{"--add-tokens", "<|a|>, <|turn|>,<|b|>"};
  Words recipe =
      added + Words{"--data", texts, "--eval-data", texts, "--steps=3", "--global-batch=3"};
};

TEST_F(NewTokens, SurviveAResumeATokenFileAndAnExport) {
  const Path tokens = scratch / "tokens.h5";
  succeed(1,
          Words{"prepare", "--model", fixture("tied"), "--data", texts, "--out", tokens} + added);
  EXPECT_THAT(error_of(run(program() + train({"--data", tokens})), 2), HasSubstr("--add-tokens"));

  const Outcome begun = succeed(2, train(recipe + Words{"--zero=3", "--save-every=2", "--keep=9"}));
  EXPECT_THAT(begun.messages,
              AllOf(HasSubstr("<|a|> is 397, <|b|> is 398"), HasSubstr("grows to 399"),
                    HasSubstr("keeps their rows: <|turn|> is 2")));
  const std::string weights = exported_weights(out);
  remove_tree(out / "model");
  remove_tree(checkpoint(3));
  EXPECT_THAT(error_of(run(program() + Words{"train", "--config", out / "recipe.yaml", "--out", out,
                                             "--add-tokens=<|b|>,<|turn|>,<|a|>"}),
                       2),
              HasSubstr("--add-tokens was"));
  succeed(1, train(recipe));
  EXPECT_TRUE(exported_weights(out) == weights);
  succeed(1, {"verify", "--config", out / "recipe.yaml", "--threads=1"});

  EXPECT_EQ(read_json_object(out / "model/config.json")["vocab_size"], 399);
  EXPECT_EQ(loss_of({"--model", out / "model", "--data", texts}), logged_loss());
  EXPECT_EQ(loss_of(Words{"--model", out / "model", "--data", tokens} + added), logged_loss());
}

TEST_F(NewTokens, TrainWithAnAdapterThatHoldsOnlyTheirRows) {
  succeed(1, train(recipe + Words{"--lora-rank=2"}));
  EXPECT_EQ(read_json_object(out / "model/adapter_config.json")["trainable_token_indices"],
            Json({2, 397, 398}));
  const Json loss = logged_loss();
  EXPECT_EQ(loss_of({"--model", out / "model", "--data", texts}), loss);
  succeed(1, {"export", out, "--merge", "--out", scratch / "merged"});
  EXPECT_NEAR(loss_of({"--model", scratch / "merged", "--data", texts}).get<double>(),
              loss.get<double>(), 1e-5);

  const Path next = scratch / "next";
  succeed(1, {"train", "--model", out / "model", "--add-tokens=<|c|>", "--data", texts, "--steps=1",
              "--threads=1", "--out", next});
  EXPECT_EQ(read_json_object(next / "model/adapter_config.json")["trainable_token_indices"],
            Json({2, 397, 398, 399}));
}

}  // namespace
}  // namespace lockstep::test
