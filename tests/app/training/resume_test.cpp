// Resuming, `inspect` and `export`, as users meet them.
#include <csignal>

#include "io/checkpoint/manifest.hpp"
#include "tests/support/background.hpp"
#include "tests/support/resumable.hpp"

namespace lockstep::test {
namespace {

using Resume = ResumableRun;

/// Of each tensor's weights and moments, however they are sharded.
std::map<std::string, Checksums> checksums_by_tensor(const Path& checkpoint) {
  const Manifest manifest = Manifest::read(checkpoint);
  std::map<std::string, Checksums> sums;
  for (const StoredShard& shard : manifest.shards) {
    for (const StoredPiece& piece : shard.pieces) {
      Checksums& sum = sums[manifest.tensors[piece.tensor].name];
      sum.resize(piece.checksums.size());
      std::ranges::transform(sum, piece.checksums, sum.begin(), std::plus());
    }
  }
  return sums;
}

TEST_F(Resume, OnMoreRanksGivesTheWeightsMomentsAndRatesOfOneRank) {
  const Outcome first = succeed(2, train({"--stop-after=3", "--zero=3"}));
  EXPECT_EQ(first.results().size(), 3U);
  EXPECT_FALSE(exists(out / "model"));
  const Outcome second = succeed(3, train({"--save-every=2", "--keep=2", "--zero=0"}));
  EXPECT_EQ(second.results().at(0)["step"], 4);
  EXPECT_DOUBLE_EQ(second.results().at(1)["lr"], 0.004);
  EXPECT_THAT(second.messages,
              testing::Not(testing::ContainsRegex("warning: (the checkpoint|metrics)")));
  EXPECT_THAT(checkpoints(), ElementsAre("step-00000004", "step-00000006"));
  expect_unbroken_result();
  EXPECT_EQ(checksums_by_tensor(checkpoint(6)),
            checksums_by_tensor(scratch / "unbroken/checkpoints/step-00000006"));
}

TEST_F(Resume, NeedsNothingOfTheOffloadFolderNorDirectIo) {
  const Words on_disk{"--offload-optimizer=disk", "--offload-params=disk", "--save-buffer=8K",
                      "--offload-dir", scratch / "offload"};
  succeed(2, train({"--precision=bf16", "--stop-after=2"}) + on_disk);
  EXPECT_EQ(remove_all(scratch / "offload"), 1U);
  const Words plainly = Words{LOCKSTEP_PLAIN_IO} + program() + train({"--precision=bf16"});
  const Outcome outcome = run(plainly + Words{"--stop-after=4"});
  EXPECT_EQ(outcome.exit_code, 0) << outcome.messages;
  succeed(1, train({"--precision=bf16"}));
  expect_unbroken_result({"--precision=bf16"});
}

TEST_F(Resume, DoesNotCountStepsWithoutTargetsAsUpdates) {
  const std::string row = "{\"input_ids\": [1, 2, 3]}\n";
  const std::string idle = "{\"input_ids\": [1]}\n";
  const Words recipe{"--global-batch=1", "--shuffle=false", "--data",
                     scratch.write("idle.jsonl", row + idle + idle + row)};
  succeed(1, train(recipe) + Words{"--stop-after=2"});
  succeed(2, train(recipe) + Words{"--stop-after=3", "--offload-optimizer=host"});
  succeed(1, train(recipe));
  expect_unbroken_result(recipe);
}

TEST_F(Resume, LeavesAFinishedRunAloneAndStopsWhereItIsTold) {
  succeed(1, train({"--stop-after=4"}));
  EXPECT_EQ(succeed(1, train({"--stop-after=2"})).output, "");
  succeed(1, train());
  const auto finished = contents();
  const Outcome again = succeed(2, train({"--save-every=1"}));
  EXPECT_THAT(again.messages, HasSubstr("is finished"));
  EXPECT_TRUE(contents() == finished);
}

TEST_F(Resume, RefusesAChangeAndNamesItButLetsFilesMove) {
  succeed(1, train({"--stop-after=2"}));
  const auto stopped = contents();
  const auto refusal_of = [&](const Words& changes) {
    return error_of(run(program() + train(changes)), 2);
  };
  EXPECT_THAT(error_of(run(program(2) + train({"--lr=0.02", "--seed=1"})), 2),
              HasSubstr("--lr was 0.01 and is 0.02; --seed was 0 and is 1"));
  const std::string rows = read_bytes(fixture("rows.jsonl"));
  EXPECT_THAT(refusal_of({"--data", scratch.write("more.jsonl", rows + rows)}),
              testing::ContainsRegex("data was 23 rows.* is 46 rows"));
  const Path model = scratch.copy_model("tied", {{"rms_norm_eps", 0.5}});
  scratch.write("tied/tokenizer.json", "{}");
  EXPECT_THAT(refusal_of({"--model", model}),
              AllOf(HasSubstr("rms_norm_eps was 1e-06 and is 0.5"), HasSubstr("tokenizer was")));
  EXPECT_THAT(refusal_of({"--model", fixture("untied"), "--allow-recipe-change"}),
              HasSubstr("is of another model"));
  EXPECT_THAT(refusal_of({"--steps=1", "--allow-recipe-change"}), HasSubstr("at least the 2"));
  EXPECT_TRUE(contents() == stopped);

  succeed(1,
          train({"--model", scratch.copy_model("tied"), "--data", scratch.write("moved", rows)}));
  expect_unbroken_result();
}

TEST_F(Resume, GoesOnUnderANewRecipeFromTheSameRow) {
  succeed(1, train({"--steps=3", "--save-every=3"}));
  succeed(1, train({"--allow-recipe-change", "--save-every=3"}));
  expect_unbroken_result();
  EXPECT_TRUE(exists(out / "earlier-model/model.safetensors"));
  EXPECT_THAT(read_bytes(out / "recipe-until-step-3.yaml"), HasSubstr("\nsteps: 3\n"));

  // Step 6 took the first 5 of an epoch's 23 rows.
  const Words larger{"--steps=9", "--global-batch=16", "--save-every=1"};
  succeed(1, train(larger) + Words{"--allow-recipe-change", "--stop-after=7"});
  EXPECT_EQ(succeed(1, train(larger)).results().at(0)["examples"], 2);
  const Words other_data{"--steps=10", "--data", fixture("long-rows.jsonl"),
                         "--allow-recipe-change"};
  EXPECT_EQ(succeed(1, train(other_data)).results().at(0)["examples"], 3);
}

TEST_F(Resume, KeepsASecondJobOutUntilTheFirstIsKilled) {
  const Words endless{"--steps=1000000", "--eval-every=1000000"};
  Background first(1, train(endless));
  ASSERT_TRUE(first.await_steps(1));
  for (const Words& kernel : {Words{}, Words{LOCKSTEP_PLAIN_IO}}) {
    EXPECT_THAT(error_of(run(kernel + program() + train(endless)), 2),
                HasSubstr("in use by another job"));
  }
  first.signal(0, SIGKILL);
  const Outcome killed = first.finish();
  EXPECT_EQ(killed.exit_code, 128 + SIGKILL);
  EXPECT_THAT(succeed(1, train(endless) + Words{"--stop-after=2"}).messages,
              HasSubstr("starts over"));
  EXPECT_EQ(logged_steps(out).size(), 2U);
  EXPECT_THAT(read_bytes(out / "earlier-logs/after-step-0/metrics.jsonl"),
              testing::StartsWith(killed.output));
}

TEST_F(Resume, KeepsTheCheckpointOfTheStepBeforeADivergence) {
  const Words wild{"--lr=1e38", "--warmup-steps=0", "--save-every=1", "--offload-optimizer=host"};
  EXPECT_THAT(error_of(run(program() + train(wild)), 3), HasSubstr("step 2"));
  EXPECT_THAT(checkpoints(), ElementsAre("step-00000001"));
}

TEST_F(Resume, InspectAndExportNeedNeitherMpiNorTheSource) {
  const Path model = scratch.copy_model("tied");
  succeed(3, train({"--model", model, "--save-every=4"}));
  remove_all(model);
  const Words without_mpi = Words{"env", "OMPI_MCA_pml=missing"} + program();
  const Json described = run(without_mpi + Words{"inspect", checkpoint(4)}).results().at(0);
  EXPECT_EQ(described["digest"], logged_steps(out).at(3)["digest"]);
  EXPECT_EQ(described["shards"], 3);
  EXPECT_EQ(described["data_position"], Json({{"epoch", 0}, {"row", 20}}));
  EXPECT_EQ(described["recipe"]["lr"], 0.01);

  const Path whole = scratch / "whole/";
  EXPECT_EQ(run(without_mpi + Words{"export", out, "--out", whole}).exit_code, 0);
  ASSERT_EQ(names_in(whole), names_in(out / "model"));
  for (const std::string& name : names_in(whole)) {
    EXPECT_TRUE(read_bytes(whole / name) == read_bytes(out / "model" / name)) << name;
  }
  const Path parts = scratch / "parts";
  succeed(1, {"export", "--out", parts, "--max-file-size=60K", checkpoint(6)});
  EXPECT_TRUE(exists(parts / "model-00003-of-00003.safetensors"));
  const Outcome loss = succeed(1, {"eval", "--model", parts, "--data", fixture("rows.jsonl")});
  EXPECT_EQ(loss.results().at(0)["loss"], read_lines(out / "eval.jsonl").back()["loss"]);

  const auto refusal_of = [](const Words& words) { return error_of(run(program() + words), 2); };
  EXPECT_THAT(refusal_of({"export", out, "--out", parts}), HasSubstr("new or empty folder"));
  EXPECT_THAT(refusal_of({"inspect", parts}), HasSubstr("expected the folder of a checkpoint"));
  EXPECT_THAT(refusal_of({"inspect"}), HasSubstr("expected the PATH"));
}

// The fixture is never made again: every later release has to resume it as it is.
TEST_F(Resume, FromTheCheckpointOfFormatVersionOne) {
  const Path old = fixture("checkpoint-v1");
  create_directory(out);
  copy(old / "checkpoints", out / "checkpoints", std::filesystem::copy_options::recursive);
  const Outcome outcome = succeed(
      1, {"train", "--model", old, "--init=random", "--data", old / "rows.jsonl",
          "--global-batch=2", "--steps=6", "--lr=0.05", "--lr-schedule=linear", "--out", out});
  EXPECT_THAT(outcome.messages, HasSubstr("the bits follow the new"));
  const std::vector<Json> unbroken = read_lines(old / "unbroken.jsonl");
  const std::vector<Json> steps = outcome.results();
  ASSERT_EQ(steps.size(), 3U);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    for (const auto& [name, value] : unbroken[3 + i].items()) {
      EXPECT_NEAR(steps[i][name].get<double>() / value.get<double>(), 1, 1e-5) << name;
    }
  }
}

TEST_F(Resume, OnAnotherProcessorSaysThatTheBitsFollowIt) {
  succeed(1, train({"--stop-after=2"}));
  Manifest manifest = Manifest::read(checkpoint(2));
  manifest.processor = "a GPU";
  replace_file(checkpoint(2) / manifest_name, manifest.to_text());
  EXPECT_THAT(succeed(1, train()).messages, AllOf(HasSubstr("computed on a GPU"),
                                                  HasSubstr("the bits follow the new processor")));
}

}  // namespace
}  // namespace lockstep::test
