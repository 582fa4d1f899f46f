// What users meet in runs with frozen models and rewards.
#include <numbers>

#include "tests/support/feedback_data.hpp"
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

class PostTrainingRun : public ResumableRun {
 protected:
  Words on(const std::string& kind) const {
    const Path data = feedback_data(scratch, kind);
    return {"--data", data, "--eval-data", data};
  }
  std::string refused(const Words& arguments, int ranks = 1) const {
    return error_of(run(program(ranks) + train(arguments)), 2);
  }
};

TEST_F(PostTrainingRun, ComparesWithTheAdapterThatItStartsFrom) {
  const Path start = scratch / "start";
  succeed(1, {"train", "--config", config, "--out", start, "--lora-rank=2", "--warmup-steps=0",
              "--lora-dropout=0.1"});
  const Words task = on("pairs") + Words{"--task=dpo", "--adapter", start / "model"};
  succeed(2, train(task + Words{"--stop-after=3", "--zero=3"}));
  succeed(1, train(task));
  expect_unbroken_result(task);
  EXPECT_EQ(logged_steps(out).front().at("loss"), std::numbers::ln2);
  EXPECT_EQ(logged_steps(out).front().at("chosen_reward"), 0);

  const Json logged = read_lines(out / "eval.jsonl").back();
  const Json again = succeed(1, {"eval", "--config", out / "recipe.yaml", "--model", out / "model"})
                         .results()
                         .at(0);
  EXPECT_GT(logged.at("margin"), 0);
  for (const char* name : {"loss", "margin", "accuracy"})
    EXPECT_EQ(again.at(name), logged.at(name));
}

TEST_F(PostTrainingRun, PlansFrozenModelsAndSharesALoraBase) {
  const auto device_of = [&](const Words& options) {
    const Words plan{"plan", "--json", "--model", fixture("untied"), "--seq-len=32"};
    return succeed(1, plan + options).results().at(0).at("arenas").at("device");
  };
  const Json full = device_of({"--task=dpo"});
  EXPECT_EQ(full.at("reference_weights"), full.at("weights"));
  EXPECT_LT(device_of({"--task=dpo", "--lora-rank=1"}).at("reference_weights").get<Index>(),
            full.at("weights").get<Index>() / 2);
  EXPECT_FALSE(device_of({"--task=dpo", "--preference-loss=simpo"}).contains("reference_weights"));

  const Index whole = device_of(distilling()).at("teacher_weights");
  for (const Words& smaller : {Words{"--ranks=2", "--zero=3"}, Words{"--quantize=nf4"}})
    EXPECT_LT(device_of(distilling() + smaller).at("teacher_weights").get<Index>(), whole);
  EXPECT_FALSE(
      device_of(distilling() + Words{"--offload-params=host"}).contains("teacher_weights"));
}

TEST_F(PostTrainingRun, RefusesToGoOnWithOtherFrozenWeights) {
  const Path teacher = scratch.copy_model("untied");
  const Words task = on("answers") + Words{"--task=distill", "--teacher", teacher};
  succeed(1, train(task + Words{"--stop-after=1"}));
  const Path weights = teacher / "model-00001-of-00002.safetensors";
  flip_byte(weights, static_cast<Index>(file_size(weights)) - 4);
  EXPECT_THAT(refused(task, 2), HasSubstr("the fingerprint of the teacher-weights"));
}

TEST_F(PostTrainingRun, RefusesATeacherWithAnotherVocabulary) {
  const Words task = on("answers") + Words{"--task=distill"};
  EXPECT_THAT(refused(task), HasSubstr("needs --teacher"));
  const Path wider = scratch.copy_model("untied", {{"vocab_size", 400}});
  EXPECT_THAT(
      refused(task + Words{"--teacher", fixture("untied"), "--model", wider, "--init=random"}, 2),
      AllOf(HasSubstr("--teacher"), HasSubstr("397 tokens there and 400 here")));
  EXPECT_THAT(refused(task + Words{"--teacher", fixture("tied"), "--add-tokens=<new>"}),
              AllOf(HasSubstr("another vocabulary"), HasSubstr("<new>")));
}

TEST_F(PostTrainingRun, LearnsFromATeacherWhoseTableIsPaddedOtherwise) {
  const Path padded = scratch.copy_model("tied", {{"vocab_size", 448}});
  const Words task =
      on("answers") + Words{"--task=distill", "--divergence=reverse", "--on-policy=0.5",
                            "--max-new-tokens=9", "--teacher-mix=0.5"};
  succeed(1, train(task + Words{"--model", padded, "--init=random", "--teacher", fixture("tied")}));
  const std::vector<Json> evaluations = read_lines(out / "eval.jsonl");
  EXPECT_LT(evaluations.back().at("loss"), evaluations.front().at("loss"));
  succeed(
      1, Words{"train", "--config", config, "--out", scratch / "back", "--teacher", out / "model"} +
             task);
}

TEST_F(PostTrainingRun, TakesRewardsFromAModelThatItTrained) {
  const Path judge = scratch / "judge";
  const Words sampling =
      on("prompts") + Words{"--task=grpo", "--group-size=3", "--max-new-tokens=5"};
  EXPECT_THAT(refused(sampling + Words{"--reward-model", fixture("tied")}),
              HasSubstr("expected a model that --task reward has trained"));
  succeed(1, Words{"train", "--config", config, "--out", judge, "--task=reward"} + on("pairs"));
  const Words task = sampling + Words{"--reward-model", judge / "model"};
  succeed(2, train(task + Words{"--zero=3"}));
  expect_unbroken_result(task);
  const std::vector<Json> samples = read_lines(out / "samples/step-00000001.jsonl");
  ASSERT_EQ(samples.size(), 15U);
  EXPECT_EQ(samples[0].at("reward"), samples[0].at("rewards").at("model"));
  EXPECT_NE(samples[0].at("reward"), samples[1].at("reward"));
}

TEST_F(PostTrainingRun, SavesAndStopsWhenItsRewardProgramDies) {
  const std::string reply = R"(read -r line || exit 0; echo "{\"reward\": ${#line}}")";
  const Path judge =
      scratch.write("judge.sh", "for i in $(seq 20); do " + reply + "; done; exit 7");
  const Words task =
      on("prompts") + Words{"--task=grpo",      "--group-size=3", "--max-new-tokens=5",
                            "--reward-command", "bash",           judge};
  EXPECT_THAT(refused(task + Words{"--offload-optimizer=host"}, 2),
              AllOf(HasSubstr("step 2: "), HasSubstr("status 7"), HasSubstr("Step 1 is saved")));
  EXPECT_THAT(checkpoints(), ElementsAre("step-00000001"));
  scratch.write("judge.sh", "while true; do " + reply + "; done");
  succeed(1, train(task));
  expect_unbroken_result(task);
}

TEST_F(PostTrainingRun, VerifyBlamesARewardProgramThatIsNoFunctionOfItsInput) {
  const Path judge =
      scratch.write("judge.sh", R"(while read -r line; do echo "{\"reward\": $$.$((++i))}"; done)");
  const Words verify =
      Words{"verify", "--config", config, "--zero=3", "--verify-steps=2"} + on("prompts");
  EXPECT_EQ(succeed(2, verify + rewarding_some_ids()).results().at(0).at("agree"), true);
  EXPECT_THAT(
      error_of(run(program(2) + verify +
                   Words{"--task=grpo", "--max-new-tokens=3", "--reward-command", "bash", judge}),
               1),
      HasSubstr("a reward program must be a function of its input"));
  const Words program_given{"--reward-command", "bash", judge};
  succeed(1, train(on("prompts") + Words{"--task=grpo", "--max-new-tokens=3", "--steps=1"} +
                   program_given));
  EXPECT_THAT(error_of(run(program(1) + Words{"verify", "--replay", out} + program_given), 1),
              HasSubstr("a reward program must be a function of its input"));
}

TEST_F(PostTrainingRun, WarnsOnlyIfNoRewardsHaveDiffered) {
  const Words never{"--task=grpo", "--max-new-tokens=2", "--reward=regex",
                    "--reward-pattern=never"};
  EXPECT_THAT(succeed(1, train(on("prompts") + never)).messages,
              HasSubstr("nothing has been learned"));
  remove_all(out);
  EXPECT_THAT(succeed(1, train(on("prompts") + rewarding_some_ids())).messages,
              testing::Not(HasSubstr("nothing has been learned")));
  EXPECT_THAT(error_of(run(program(1) + Words{"plan", "--model", out}), 2),
              HasSubstr("is a run's folder"));
}

TEST_F(PostTrainingRun, PlansWithAMeasuredRateForRowsThatCouldShareAPrompt) {
  const Words plan{"plan", "--json", "--model", fixture("tied"), "--task=grpo", "--threads=1"};
  EXPECT_THAT(succeed(1, plan).messages, testing::Not(HasSubstr("measuring it failed")));
}

TEST_F(PostTrainingRun, RefusesOptionsThatWouldDecideNothing) {
  for (const auto& [options, message] : std::vector<std::pair<Words, std::string>>{
           {{"--beta=0.1"}, "--beta needs --task dpo, distill or grpo"},
           {{"--task=dpo", "--preference-loss=simpo", "--reference=x"}, "--reference needs"},
           {{"--task=KTO"}, "dpo, with --preference-loss kto"},
           {{"--task=dpo", "--teacher=x"}, "--teacher needs --task distill"},
           {distilling() + Words{"--divergence=reverse", "--beta=0.3"},
            "--beta needs --divergence jsd"},
           {rewarding_some_ids() + Words{"--temperature=0"}, "--temperature"},
           {on("labels") + Words{"--task=dpo", "--preference-loss=ipo"}, "expected kto"}}) {
    EXPECT_THAT(refused(options), HasSubstr(message));
  }
}

}  // namespace
}  // namespace lockstep::test
