// The program as users run it.
#include <sched.h>

#include <cstring>

#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

class Commands : public testing::Test {
 protected:
  Words train(const Path& model = fixture("tied"), const Path& data = fixture("rows.jsonl")) const {
    return {"train", "--model", model, "--data", data, "--out", out};
  }

  static Json evaluate(int ranks, const Path& model, const Path& data = fixture("rows.jsonl"),
                       const Words& more = {}) {
    const auto lines =
        succeed(ranks, Words{"eval", "--model", model, "--data", data} + more).results();
    EXPECT_EQ(lines.size(), 1U);
    return lines.at(0);
  }

  /// Expects bad input to be refused once on three ranks, before anything is written.
  void expect_refusal(const Words& arguments, const std::string& cause) const {
    const Outcome outcome = run(program(3) + arguments);
    EXPECT_THAT(error_of(outcome, 2), HasSubstr(cause));
    EXPECT_EQ(outcome.output, "");
    EXPECT_FALSE(exists(out));
  }

  Scratch scratch;
  Path out = scratch / "run";
};

TEST_F(Commands, HelpAndVersionPrintOnce) {
  EXPECT_THAT(succeed(1, {"--help"}).output, AllOf(HasSubstr("train"), HasSubstr("eval")));
  EXPECT_THAT(succeed(1, {"train", "--help"}).output, HasSubstr("--shard-size N"));
  EXPECT_THAT(succeed(1, {"--version"}).output, testing::StartsWith("lockstep 0."));
  EXPECT_EQ(succeed(2, {"--version"}).output, succeed(1, {"--version"}).output);
  expect_refusal({"trian"}, "the nearest is 'train'");
}

TEST_F(Commands, TrainLogsWhatPyTorchComputes) {
  const Json& wanted = expected()["tied"];
  const Outcome outcome =
      succeed(2, train() + wanted["options"].get<Words>() +
                     Words{"--zero=3", "--eval-data", fixture("rows.jsonl"), "--eval-every=5"});
  EXPECT_EQ(outcome.output, read_bytes(out / "metrics.jsonl"));
  const std::vector<Json> steps = read_lines(out / "metrics.jsonl");
  ASSERT_EQ(steps.size(), 12U);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    EXPECT_EQ(steps[i]["step"], i + 1);
    EXPECT_GT(steps[i]["seconds"], 0);
    EXPECT_THAT(steps[i]["digest"].get<std::string>(), testing::MatchesRegex("[0-9a-f]{16}"));
    for (const char* field : {"loss", "grad_norm", "lr", "targets"}) {
      const double value = wanted["steps"][i][field];
      EXPECT_NEAR(steps[i][field].get<double>(), value, 1e-4 * value) << field;
    }
  }
  const std::vector<Json> evaluations = read_lines(out / "eval.jsonl");
  ASSERT_EQ(evaluations.size(), 3U);
  EXPECT_EQ(evaluations[1]["step"], 10);
  EXPECT_NEAR(evaluations[2]["loss"].get<double>() / wanted["final_loss"].get<double>(), 1, 1e-4);
  EXPECT_THAT(read_bytes(out / "model/model.safetensors"), HasSubstr(R"("dtype":"F32")"));
}

TEST_F(Commands, TheWrittenRecipeRepeatsTheRunOnAnotherLayout) {
  const Words recipe{"--init=random", "--seed=5", "--epochs=1.5", "--lr=0.01", "--precision=bf16"};
  const Outcome first = succeed(1, train() + recipe);
  // Evaluating on the way must not change a bit either.
  const Outcome second =
      succeed(3, {"train", "--config", out / "recipe.yaml", "--out", scratch / "again",
                  "--eval-data", fixture("long-rows.jsonl"), "--eval-every=1", "--zero=3"});
  EXPECT_EQ(first.results().size(), 5U);
  EXPECT_EQ(first.results(), second.results());
  EXPECT_EQ(evaluate(1, out / "model", fixture("rows.jsonl"), {"--config", out / "recipe.yaml"}),
            evaluate(2, out / "model", fixture("rows.jsonl"), {"--precision=bf16", "--wave=4"}));
}

TEST_F(Commands, TiedWeightsAreExportedOnceAndGiveTheSameLoss) {
  succeed(2, train() + Words{"--steps=2", "--lr=0.01", "--zero=3", "--export-dtype=fp32",
                             "--eval-data", fixture("rows.jsonl")});
  const std::string weights = read_bytes(out / "model/model.safetensors");
  EXPECT_THAT(weights, AllOf(HasSubstr("embed_tokens"), testing::Not(HasSubstr("lm_head"))));
  const Json logged = read_lines(out / "eval.jsonl").at(0)["loss"];
  EXPECT_EQ(evaluate(1, out / "model")["loss"], logged);
  EXPECT_NE(evaluate(1, fixture("tied"))["loss"], logged);
}

TEST_F(Commands, TheExportKeepsTheTokenizerAndTheTemplateThatWasUsed) {
  const std::string source = "{% for m in messages %}{{ m.content }};{% endfor %}";
  succeed(1, train(fixture("tied"), fixture("text/chat-cases.jsonl")) +
                 Words{"--prompt-field=question", "--response-field=answer", "--template",
                       scratch.write("own", source)});
  EXPECT_EQ(read_bytes(out / "model/chat_template.jinja"), source);
  EXPECT_EQ(read_bytes(out / "model/tokenizer.json"), read_bytes(fixture("tied/tokenizer.json")));
}

TEST_F(Commands, FewerExamplesThanRanksCountOnceEach) {
  for (const int examples : {5, 1}) {
    std::string rows;
    for (int row = 0; row < examples; ++row) rows += Json{{"input_ids", {row, 9, 8}}}.dump() + "\n";
    const Path data = scratch.write("rows.jsonl", rows);
    const Json alone = evaluate(1, fixture("tied"), data);
    EXPECT_EQ(alone["examples"], examples);
    EXPECT_EQ(evaluate(4, fixture("tied"), data, {"--zero=3"}), alone);
    const Json step =
        succeed(4, train(fixture("tied"), data) + Words{"--shuffle=false", "--zero=3"})
            .results()
            .at(0);
    EXPECT_EQ(step["examples"], examples);
    EXPECT_EQ(step["loss"], alone["loss"]);
    remove_all(out);
  }
}

TEST_F(Commands, ARowCutBeforeItsTargetsIsReportedAndAddsNone) {
  std::vector<int> labels(10, -100);
  labels.push_back(5);
  const std::string cut = Json{{"input_ids", std::vector(11, 5)}, {"labels", labels}}.dump() + "\n";
  const Words options{"--seq-len=8", "--global-batch=1", "--shuffle=false"};
  expect_refusal(train(fixture("tied"), scratch.write("none.jsonl", cut)) + options,
                 "has a target within --seq-len 8");

  const Path data = scratch.write("some.jsonl", "{\"input_ids\": [1, 2, 3]}\n" + cut);
  const Outcome outcome = succeed(2, train(fixture("tied"), data) + options);
  EXPECT_THAT(outcome.messages, AllOf(HasSubstr("no target"), HasSubstr("some.jsonl line 2")));
  const std::vector<Json> steps = outcome.results();
  EXPECT_EQ(steps.at(1)["targets"], 0);
  EXPECT_TRUE(steps.at(1)["loss"].is_null());
  EXPECT_EQ(steps.at(1)["digest"], steps.at(0)["digest"]);
}

TEST_F(Commands, BadInputGetsOneMessageAndExitCodeTwo) {
  expect_refusal(train(scratch.copy_model("tied", {{"num_hidden_layers", 3}})),
                 "model.layers.2.input_layernorm.weight");
  expect_refusal(train(scratch.copy_model("tied", {{"intermediate_size", 50}})), "found [36, 52]");
  expect_refusal(train(scratch.copy_model("tied", {{"model_type", "mamba"}})),
                 "config.json: model_type");
  const Path model = scratch.copy_model("untied");
  resize_file(model / "model-00002-of-00002.safetensors", 20000);
  expect_refusal(train(model), "00002.safetensors: the file is cut off");
  expect_refusal(train(fixture("tied"), scratch.write("d", R"({"input_ids": [1, 999]})")),
                 "line 1: token id 999");
  expect_refusal(train(fixture("tied"), scratch.write("d", "\n{\"text\": \x1b[2J")),
                 "line 2: broken JSON");
  expect_refusal(train(fixture("tied"), scratch / "absent\n"), "absent\\x0a: No such file");
  expect_refusal(train() + Words{"--shard-size=2"}, "a divisor of the 3 ranks");
  expect_refusal(train() + Words{"--eval-every=2"}, "needs --eval-data");
}

TEST_F(Commands, AFaultInOneRanksSliceEndsAllRanks) {
  const Path model = scratch.copy_model("tied");
  std::string bytes = read_bytes(model / "model.safetensors");
  // The embedding comes first in the file; its last row belongs to the last rank.
  std::uint64_t header = 0;
  std::memcpy(&header, bytes.data(), sizeof header);
  bytes.replace(sizeof header + header + std::size_t{2} * 396 * 36, 2, "\xff\xff");
  scratch.write("tied/model.safetensors", bytes);
  expect_refusal(train(model), "on rank 2: ");
}

TEST_F(Commands, RanksThatSeeDifferentDataAreRefused) {
  const Words other = train(fixture("tied"), fixture("long-rows.jsonl"));
  expect_refusal(train() + Words{":", "-n", "1"} + program() + other,
                 "on rank 3: the recipe is not the same");
}

TEST_F(Commands, RanksThatSeeDifferentWeightsOrOptionsAreRefused) {
  const Words evaluating = train() + Words{"--eval-data", fixture("rows.jsonl")};
  expect_refusal(
      evaluating + Words{":", "-n", "1"} + program() + evaluating + Words{"--eval-every=1"},
      "--eval-every is not the same");

  // One name and one config, in the hub caches of two nodes.
  for (const std::string node : {"a", "b"}) {
    const Path cached =
        scratch.write(node + "/models--m/refs/main", "v").parent_path().parent_path();
    create_directory(cached / "snapshots");
    copy(fixture("tied"), cached / "snapshots/v");
  }
  scratch.write("b/models--m/snapshots/v/model.safetensors",
                read_bytes(fixture("tied-gradients/model.safetensors")));
  const auto on_node = [&](const std::string& node) {
    return Words{"-n", "1", "env", "HF_HUB_CACHE=" + (scratch / node).string()} + program() +
           train("m");
  };
  const Outcome outcome = run(Words{LOCKSTEP_MPIEXEC} + on_node("a") + Words{":"} + on_node("b"));
  EXPECT_THAT(error_of(outcome, 2), HasSubstr("weights is not the same"));
}

TEST_F(Commands, WeightsThatOverflowAreNotExported) {
  const Outcome outcome =
      run(program(2) + train() + Words{"--lr=1e5", "--steps=1", "--export-dtype=fp16"});
  EXPECT_THAT(error_of(outcome, 3), HasSubstr("model.embed_tokens.weight"));
  EXPECT_FALSE(exists(out / "model"));
}

TEST_F(Commands, EvalFailsWhenItsResultCannotBeWritten) {
  const Words arguments{"eval", "--model", fixture("tied"), "--data", fixture("rows.jsonl")};
  const Outcome outcome = run(Words{"sh", "-c", R"("$0" "$@" >/dev/full)"} + program() + arguments);
  EXPECT_THAT(error_of(outcome, 1), HasSubstr("standard output"));
}

TEST_F(Commands, RanksWithDifferentKernelsAreRefused) {
  if (succeed(1, {"--version"}).output.find("AVX3") == std::string::npos)
    GTEST_SKIP() << "no AVX-512";
  const Words held_back =
      Words{":", "-n", "1", "env", "ONEDNN_MAX_CPU_ISA=AVX2"} + program() + train();
  expect_refusal(train() + held_back, "on rank 3: the kind of processor is not the same");
}

TEST_F(Commands, EveryRankExitsWithTheCode) {
  const Outcome outcome = run(
      {LOCKSTEP_MPIEXEC, "-n", "3", "sh", "-c", R"("$0" eval --oops; echo $?)", LOCKSTEP_PROGRAM});
  EXPECT_EQ(outcome.output, "2\n2\n2\n");
}

TEST_F(Commands, DivergenceStopsWithExitCodeThree) {
  const Outcome outcome = run(program(2) + train() + Words{"--lr=1e38", "--steps=5"});
  EXPECT_THAT(error_of(outcome, 3), AllOf(HasSubstr("step 2"), HasSubstr("not finite")));
  EXPECT_EQ(read_lines(out / "metrics.jsonl").size(), 1U);
  EXPECT_FALSE(exists(out / "model"));
}

TEST_F(Commands, AnotherRunIsNeverOverwritten) {
  scratch.write("run/slurm-1.out", "a log of the batch system");
  succeed(1, train() + Words{"--steps=1"});
  const std::string metrics = read_bytes(out / "metrics.jsonl");
  EXPECT_THAT(error_of(run(program(2) + train()), 2), HasSubstr("already holds a run"));
  EXPECT_EQ(read_bytes(out / "metrics.jsonl"), metrics);
}

TEST_F(Commands, AFailedExportLeavesNoModelFolder) {
  // MPI's own files must fit under the limit, so the model is larger than they are.
  const Words large =
      train(scratch.copy_model("tied", {{"vocab_size", 200'000}})) +
      Words{"--init=random", "--steps=1", "--global-batch=1", "--export-dtype=fp32"};
  const Outcome outcome = run(Words{"prlimit", "--fsize=20000000"} + program(2) + large);
  EXPECT_THAT(error_of(outcome, 1), AllOf(HasSubstr("model.safetensors"), HasSubstr("too large")));
  EXPECT_FALSE(exists(out / "model"));
}

TEST_F(Commands, ThreadsDefaultToTheRanksShareOfItsAffinity) {
  const Words arguments{"eval", "--model", fixture("tied"), "--data", fixture("rows.jsonl")};
  const Words one_core{"taskset", "--cpu-list", std::to_string(sched_getcpu())};
  EXPECT_THAT(run(one_core + program() + arguments).messages, HasSubstr("--threads 1 "));
  const Words limited = Words{"env", "OMP_THREAD_LIMIT=1"} + program() + arguments;
  EXPECT_THAT(run(limited).messages, HasSubstr("--threads 1 "));
  EXPECT_THAT(error_of(run(limited + Words{"--threads=2"}), 2), HasSubstr("OMP_THREAD_LIMIT=1"));
  const int cores = std::stoi(run({"env", "-u", "OMP_NUM_THREADS", "nproc"}).output);
  const auto threads = [](int count) {
    return HasSubstr("--threads " + std::to_string(std::max(count, 1)) + " ");
  };
  EXPECT_THAT(run(Words{"env", "OMP_PROC_BIND=true"} + program() + arguments).messages,
              threads(cores));
  EXPECT_THAT(succeed(2, arguments).messages, threads(cores / 2));
}

}  // namespace
}  // namespace lockstep::test
