// Checkpoints and runs as the models of eval and generate.
#include <csignal>

#include "tests/support/background.hpp"
#include "tests/support/feedback_data.hpp"

namespace lockstep::test {
namespace {

class CheckpointModels : public testing::Test {
 protected:
  Scratch scratch;
  const Path out = scratch / "run";
  const Path second = out / "checkpoints/step-00000002";
  const Path chats = scratch.write("chats.jsonl", R"({"prompt": "one two", "response": "<tool> 3"}
{"prompt": "four", "response": "five six"}
{"prompt": "seven", "response": "eight"}
)");
  const Words tied{"--model", fixture("tied")};
  const Words own_tokens{"--template=chatml", "--add-tokens=<tool>,<|im_start|>,<|im_end|>"};

  Words training(const Path& data) const {
    return {"train",     "--data",      data,           "--eval-data", data,
            "--lr=1e-2", "--threads=1", "--seq-len=48", "--out",       out};
  }
  void train(int ranks, const Path& data, const Words& options) const {
    succeed(ranks,
            training(data) + Words{"--steps=3", "--save-every=2", "--eval-every=2"} + options);
  }
  Json logged(std::size_t line) const {
    Json figures = read_lines(out / "eval.jsonl").at(line);
    figures.erase("step");
    return figures;
  }
  Json evaluated(int ranks, const Words& options) const {
    return succeed(ranks, Words{"eval", "--config", out / "recipe.yaml", "--threads=1"} + options)
        .results()
        .at(0);
  }
  void expect_logged_figures(int ranks, const Words& layout = {}) const {
    EXPECT_NE(logged(0), logged(1));
    EXPECT_EQ(evaluated(ranks, Words{"--model", second} + layout), logged(0));
  }
  void expect_answers_of_export(const Path& checkpoint) const {
    succeed(1, {"export", checkpoint, "--export-dtype=fp32", "--out", scratch / "export"});
    const Words generate{"generate", "--prompt", "one <tool>", "--max-new-tokens=12",
                         "--top-p=0.9"};
    EXPECT_EQ(succeed(1, generate + Words{"--model", checkpoint}).output,
              succeed(1, generate + Words{"--model", scratch / "export"}).output);
  }
};

TEST_F(CheckpointModels, NeedNoSourceAndSuitAnyRanks) {
  const Path source = scratch.copy_model("tied");
  train(3, chats,
        Words{"--model", source, "--zero=3", "--precision=bf16", "--moments=int8"} + own_tokens);
  remove_tree(source);
  expect_logged_figures(2, {"--zero=3"});
  expect_answers_of_export(second);
  EXPECT_EQ(evaluated(1, {"--model", out}), logged(1));
  remove_tree(out / "checkpoints");
  EXPECT_EQ(evaluated(1, {"--model", out}), logged(1)) << "its model/ is left";
}

TEST_F(CheckpointModels, OfQloraBringTheirTokensAndFindTheirBase) {
  const Path source = scratch.copy_model("tied");
  train(2, chats,
        Words{"--model", source, "--lora-rank=2", "--quantize=nf4", "--zero=3"} + own_tokens);
  expect_logged_figures(1);
  expect_answers_of_export(second);
  rename(source, scratch / "moved");
  EXPECT_EQ(evaluated(1, {"--model", scratch / "moved", "--adapter", second}), logged(0));
  EXPECT_EQ(evaluated(1, {"--model", second}), logged(0)) << "the run has exported its base";
}

TEST_F(CheckpointModels, OfAdaptedExpertsOnRandomWeightsServeAsAdapters) {
  train(1, fixture("rows.jsonl"),
        {"--model", fixture("families/mixtral"), "--init=random", "--lora-rank=2"});
  EXPECT_EQ(evaluated(2, {"--adapter", second, "--expert-ranks=2"}), logged(0));
}

TEST_F(CheckpointModels, OfAClassifierBringTheirTask) {
  const Path rows = fixture("labelled-rows.jsonl");
  train(1, rows, {"--model", fixture("families/bert"), "--init=random", "--task=classify"});
  EXPECT_EQ(succeed(1, {"eval", "--model", second, "--data", rows, "--seq-len=48"}).results().at(0),
            logged(0));
  EXPECT_THAT(error_of(run(program() + Words{"generate", "--model", second, "--prompt=a"}), 2),
              HasSubstr("a classifier generates no text"));
}

TEST_F(CheckpointModels, OfARewardModel) {
  train(1, feedback_data(scratch, "pairs"), tied + Words{"--task=reward", "--lora-rank=2"});
  expect_logged_figures(1);
}

TEST_F(CheckpointModels, OfDpoAreComparedWithTheStartOrWithAnother) {
  train(1, feedback_data(scratch, "pairs"), tied + Words{"--task=dpo"});
  expect_logged_figures(1);
  EXPECT_EQ(evaluated(1, {"--model", second, "--reference", second})["margin"], 0);
}

TEST_F(CheckpointModels, OfTheFirstReleaseComputeWhatTheirExportsDo) {
  const Path first = fixture("checkpoint-v1/checkpoints/step-00000003");
  succeed(1, {"export", first, "--out", scratch / "full"});
  const Words eval{"eval", "--data", fixture("checkpoint-v1/rows.jsonl"), "--model"};
  EXPECT_EQ(succeed(1, eval + Words{first}).output,
            succeed(1, eval + Words{scratch / "full"}).output);

  const Path runs = fixture("text-runs-v1");
  const auto expect_same = [&](const std::string& name, const Words& command, const Words& more) {
    succeed(1, {"export", runs / name, "--out", scratch / name});
    EXPECT_EQ(succeed(1, command + tied + Words{"--adapter", runs / name}).output,
              succeed(1, command + tied + Words{"--adapter", scratch / name} + more).output);
  };
  expect_same("chat", {"generate", "--prompt=one", "--max-new-tokens=8"}, {});
  expect_same("classifier", {"eval", "--data", runs / "classes.jsonl"}, {"--scored-token=last"});
}

TEST_F(CheckpointModels, MayBeDeletedByTheirRunWhileTheyAreRead) {
  Background training_job(
      1, training(chats) + tied +
             Words{"--steps=100000", "--save-every=10", "--eval-every=10", "--keep=1"});
  ASSERT_TRUE(training_job.await_steps(30));
  make_folder(scratch / "temporary");
  const Outcome outcome =
      run(Words{"env", "TMPDIR=" + (scratch / "temporary").string()} + program(2) +
          Words{"eval", "--config", out / "recipe.yaml", "--model", out});
  training_job.signal(0, SIGUSR1);
  training_job.finish();
  ASSERT_EQ(outcome.exit_code, 0) << outcome.messages;
  const Index step = std::stol(outcome.messages.substr(outcome.messages.find("/step-") + 6));
  EXPECT_EQ(outcome.results().at(0), logged(step / 10 - 1));
  EXPECT_THAT(names_in(scratch / "temporary"),
              testing::Each(testing::Not(HasSubstr("checkpoint"))));
}

TEST_F(CheckpointModels, AreRefusedIfDamagedOrAbsentAndByTraining) {
  train(1, chats, tied);
  const auto error = [&](int ranks, const Words& words, int code) {
    return error_of(run(program(ranks) + words + Words{"--data", chats}), code);
  };
  EXPECT_THAT(error(1, {"train", "--model", second, "--out", scratch / "more"}, 2),
              HasSubstr("lockstep export " + second.string()));
  EXPECT_THAT(error(1, {"eval", "--model", out / "checkpoints/step-2"}, 2),
              HasSubstr("keeps step-00000003, step-00000002"));
  EXPECT_THAT(error(1, Words{"eval", "--adapter", second} + tied, 2), HasSubstr("a run with LoRA"));
  const Json shard = read_json_object(second / "manifest.json")["shards"][0];
  flip_byte(second / "shard-00000.h5", shard["header_bytes"].get<Index>() + 1);
  EXPECT_THAT(error(2, {"eval", "--model", second}, 1),
              AllOf(HasSubstr("shard-00000.h5: master/"), HasSubstr("expected the checksum")));
}

}  // namespace
}  // namespace lockstep::test
