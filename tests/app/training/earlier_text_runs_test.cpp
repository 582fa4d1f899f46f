// LoRA runs that release 0.1.0 stopped after step 2, in which today's defaults would train
// otherwise. The fixtures are never made again.
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

class EarlierTextRuns : public ResumableRun {
 protected:
  EarlierTextRuns() {
    remove_tree(base / "chat_template.jinja");
    replace_file(base / "generation_config.json", R"({"eos_token_id": 1})");
  }

  void expect_to_go_on(const std::string& name, const Words& recipe) {
    copy(runs / name, out, std::filesystem::copy_options::recursive);
    const Words command =
        Words{"train",     "--model",   base,         "--lora-rank=1", "--lora-targets=q_proj",
              "--lr=0.05", "--steps=6", "--threads=1"} +
        recipe;
    succeed(2, command + Words{"--stop-after=4", "--out", out});
    succeed(1, command + Words{"--out", out});
    const std::vector<Json> unbroken = read_lines(runs / (name + ".jsonl"));
    const std::vector<Json> steps = logged_steps(out);
    ASSERT_EQ(steps.size(), unbroken.size());
    for (std::size_t i = 0; i < steps.size(); ++i) {
      EXPECT_NEAR(steps[i]["loss"].get<double>(), unbroken[i]["loss"].get<double>(), 1e-4);
    }
    const Json anew = succeed(1, command + Words{"--out", scratch / "anew"}).results().at(1);
    EXPECT_GT(std::abs(anew["loss"].get<double>() - steps[1]["loss"].get<double>()), 1e-3);
  }

  Path runs = fixture("text-runs-v1");
  Path base = scratch.copy_model("tied");
};

TEST_F(EarlierTextRuns, TrainNoTokenRowsAndCloseNoChats) {
  expect_to_go_on("chat", {"--data", runs / "chats.jsonl", "--template", runs / "turns.jinja"});
}

TEST_F(EarlierTextRuns, LeaveTheTemplateOfTheirAdapterAside) {
  expect_to_go_on("adapter", {"--data", runs / "chats.jsonl", "--adapter", runs / "start"});
}

TEST_F(EarlierTextRuns, ClassifyByTheVeryLastToken) {
  const Words data{"--data", runs / "classes.jsonl", "--task=classify"};
  expect_to_go_on("classifier", data);
  // Their export has no padding token, so transformers scores that token too.
  succeed(1, {"export", out, "--merge", "--out", scratch / "merged"});
  const auto loss = [&](const Words& model) {
    return succeed(1, Words{"eval"} + model + data).results().at(0)["loss"].get<double>();
  };
  EXPECT_NEAR(loss({"--model", scratch / "merged"}),
              loss({"--model", out / "model", "--scored-token=last"}), 1e-5);
}

TEST_F(EarlierTextRuns, AreExportedWithTheirEndToken) {
  succeed(1, {"export", runs / "chat", "--merge", "--model", base, "--out", out});
  EXPECT_EQ(read_json_object(out / "tokenizer_config.json")["eos_token"], "<|turn|>");
  EXPECT_THAT(
      read_json_object(out / "generation_config.json")["eos_token_id"].get<std::vector<int>>(),
      testing::Contains(2));
  EXPECT_EQ(read_bytes(out / "chat_template.jinja"), read_bytes(runs / "turns.jinja"));
}

}  // namespace
}  // namespace lockstep::test
