// LLaMA-Factory's stages after fine-tuning, with data in the forms that it reads.
#include <numbers>

#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

class ImportedStage : public testing::Test {
 protected:
  ImportedStage() {
    scratch.write("data/dataset_info.json", R"({
      "chats": {"file_name": "chats.json", "ranking": true, "formatting": "sharegpt",
                "columns": {"messages": "conversations", "chosen": "up", "rejected": "down"}},
      "texts": {"file_name": "texts.json", "ranking": true,
                "columns": {"prompt": "instruction", "query": "input", "chosen": "a", "rejected": "b"}},
      "votes": {"file_name": "votes.json", "formatting": "sharegpt",
                "columns": {"messages": "conversations", "kto_tag": "liked"}}})");
    scratch.write("data/chats.json", R"([{"conversations": [{"from": "human", "value": "Hi"}],
      "up": {"from": "gpt", "value": "Hello"}, "down": {"from": "gpt", "value": "Go"}}])");
    scratch.write("data/texts.json",
                  R"([{"instruction": "Add", "input": "1 1", "a": "2", "b": "3"}])");
    scratch.write("data/votes.json", R"([
      {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yes"}], "liked": true},
      {"conversations": [{"from": "human", "value": "So"}, {"from": "gpt", "value": "No"}], "liked": false}])");
  }

  Words import(const std::string& settings) const {
    return {"import", "--ranks=1",
            scratch.write("job.yaml", "model_name_or_path: " + fixture("tied").string() +
                                          "\ntemplate: chatml\ncutoff_len: 99\nmax_steps: 1\n" +
                                          settings)};
  }

  /// The first step of the job, whose recipe must have these lines.
  Json first_step(const std::string& settings, const Words& lines) const {
    const std::string recipe = succeed(1, import(settings)).output;
    for (const std::string& line : lines) EXPECT_THAT(recipe, HasSubstr("\n" + line));
    remove_tree(scratch / "run");
    return succeed(1, {"train", "--config", scratch.write("recipe.yaml", recipe), "--out",
                       scratch / "run"})
        .results()
        .at(0);
  }

  Scratch scratch;
};

TEST_F(ImportedStage, Trains) {
  EXPECT_EQ(first_step("stage: dpo\ndataset: chats\npref_beta: 0.3\nquantization_bit: 4\n"
                       "lora_dropout: 0.5\n",
                       {"task: dpo", "beta: 0.3", "quantize: nf4"})
                .at("loss"),
            std::numbers::ln2);
  first_step("stage: dpo\ndataset: texts\npref_loss: simpo\nsimpo_gamma: 1.5\nref_model: none\n",
             {"preference-loss: simpo", "simpo-gamma: 1.5"});
  EXPECT_NE(first_step("stage: dpo\ndataset: texts\nref_model: " + fixture("untied").string(),
                       {"reference: ", "quantize-frozen: none"})
                .at("margin"),
            0);
  EXPECT_EQ(first_step("stage: kto\ndataset: votes\nkto_chosen_weight: 3\nfinetuning_type: full\n",
                       {"preference-loss: kto", "desirable-weight: 3"})
                .at("loss"),
            1);
  EXPECT_TRUE(first_step("stage: rm\ndataset: chats\n", {"task: reward"}).contains("accuracy"));
}

TEST_F(ImportedStage, ComparesATrainedAdapterWithItsBaseAsLlamaFactoryDoes) {
  EXPECT_THAT(succeed(1, import("stage: dpo\ndataset: chats\nadapter_name_or_path: sft\n")).output,
              HasSubstr("\nreference: " + fixture("tied").string()));
}

TEST_F(ImportedStage, RefusesWhatWouldChangeTheRun) {
  for (const auto& [settings, cause] : std::vector<std::pair<std::string, std::string>>{
           {"stage: dpo\ndataset: votes", "needs a dataset with ranking"},
           {"stage: kto\ndataset: chats", "it has ranking"},
           {"stage: sft\ndataset: votes", "it has kto_tag"},
           {"stage: dpo\npref_loss: hinge", "pref_loss"},
           {"stage: dpo\ndpo_label_smoothing: 0.1", "dpo_label_smoothing"},
           {"stage: kto\npref_ftx: 0.1", "pref_ftx"},
           {"quantization_bit: 4\nquantization_type: fp4", "quantization_type"},
           {"quantization_bit: 4\nquantization_method: hqq", "quantization_method"},
           {"quantization_bit: 4\nfinetuning_type: full", "finetuning_type: lora"}}) {
    EXPECT_THAT(error_of(run(program(1) + import(settings)), 2), HasSubstr(cause));
  }
}

}  // namespace
}  // namespace lockstep::test
