// The commands on micro-batches that are cut into chunks.
#include <regex>

#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

using testing::AllOf;
using testing::Not;

Words one_long_row(const Path& out) {
  return {"train",         "--model",   fixture("tied"),    "--data",    fixture("long-rows.jsonl"),
          "--seq-len=300", "--steps=4", "--global-batch=1", "--lr=0.01", "--threads=1",
          "--out",         out};
}

Words llama_3_8b(const Scratch& scratch, const Words& options) {
  const Path config =
      scratch.write("8b/config.json", R"({"model_type": "llama", "hidden_size": 4096,
      "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32,
      "num_key_value_heads": 8, "vocab_size": 128256})");
  return Words{"plan",          "--json",
               "--model",       config.parent_path(),
               "--device=cuda", "--device-memory=77G",
               "--threads=12"} +
         options;
}

Json plan_of_8b(const Words& options) {
  const Scratch scratch;
  return Json::parse(succeed(1, llama_3_8b(scratch, options)).output);
}

TEST(LongRows, ResumeOnOtherRowRanksWithTheSameStepsAndExport) {
  const Scratch scratch;
  const Words cut{"--chunk-tokens=37", "--eval-data", fixture("rows.jsonl"), "--eval-every=2"};
  succeed(1, one_long_row(scratch / "whole") + cut);
  succeed(3, one_long_row(scratch / "run") + cut +
                 Words{"--row-ranks=3", "--zero=3", "--spot-check-every=1", "--stop-after=1"});
  EXPECT_THAT(
      error_of(run(program() + one_long_row(scratch / "run") + Words{"--chunk-tokens=64"}), 2),
      HasSubstr("--chunk-tokens was 37"));
  succeed(4, one_long_row(scratch / "run") + cut +
                 Words{"--row-ranks=2", "--offload-activations=disk", "--spot-check-every=1",
                       "--stop-after=2"});
  succeed(2, one_long_row(scratch / "run") + cut);

  EXPECT_EQ(logged_steps(scratch / "run"), logged_steps(scratch / "whole"));
  for (const char* file : {"eval.jsonl", "model/model.safetensors"})
    EXPECT_EQ(read_bytes(scratch / "run" / file), read_bytes(scratch / "whole" / file)) << file;
  succeed(2, {"generate", "--model", scratch / "run/model", "--prompt=hi", "--max-new-tokens=2",
              "--chunk-tokens=37", "--row-ranks=2"});
}

TEST(LongRows, AreNotInTheRecordOfARecipeWithoutChunks) {
  const Scratch scratch;
  succeed(1, one_long_row(scratch / "run"));
  EXPECT_THAT(read_bytes(scratch / "run/recipe.yaml"), Not(HasSubstr("chunk")));
}

TEST(LongRows, RowRanksThatCannotApplyAreRefused) {
  const Scratch scratch;
  EXPECT_THAT(
      error_of(run(program(2) + one_long_row(scratch / "run") + Words{"--row-ranks=2"}), 2),
      AllOf(HasSubstr("--row-ranks 2 needs --chunk-tokens"), HasSubstr("try --chunk-tokens 128")));
  EXPECT_THAT(error_of(run(program(3) + one_long_row(scratch / "run") +
                           Words{"--chunk-tokens=8", "--row-ranks=2"}),
                       2),
              HasSubstr("a divisor of the number of ranks, 3"));
}

TEST(LongRows, TooManyChunksAreRefused) {
  const Scratch scratch;
  EXPECT_THAT(
      error_of(run(program() + llama_3_8b(scratch, {"--seq-len=16000000", "--chunk-tokens=1"})), 2),
      HasSubstr("--chunk-tokens: expected at least 977"));
}

TEST(LongRows, ARowThatDoesNotFitGetsTheChunksThatWould) {
  const Scratch scratch;
  const Words row{"--seq-len=500000", "--global-batch=1", "--host-memory=1T"};
  const std::string message = error_of(run(program() + llama_3_8b(scratch, row)), 2);
  std::smatch advice;
  ASSERT_TRUE(std::regex_search(message, advice, std::regex("--chunk-tokens [0-9]+"))) << message;
  EXPECT_EQ(plan_of_8b(row + Words{"--chunk-tokens", advice.str().substr(15)})["fits"], true);
}

TEST(LongRows, ChunksAreAlsoAdvisedTogetherWithAnotherChange) {
  const Scratch scratch;
  const auto advice = [&](const Words& options) {
    return error_of(run(program() + llama_3_8b(scratch, options + Words{"--global-batch=1",
                                                                        "--host-memory=400G"})),
                    2);
  };
  EXPECT_THAT(advice({"--seq-len=4000000"}),
              HasSubstr("--chunk-tokens 16384 in a new recipe and 8 ranks"));
  EXPECT_THAT(advice({"--seq-len=400000", "--offload-activations=none"}),
              HasSubstr("--chunk-tokens 16384 in a new recipe and --offload-activations host"));
  EXPECT_THAT(advice({"--seq-len=2000000", "--chunk-tokens=16384", "--ranks=8", "--row-ranks=1"}),
              HasSubstr("It would fit with --row-ranks 8"));
}

TEST(LongRows, ThePlannerSharesThemOnlyAsFarAsThatPays) {
  const auto row_ranks = [](const Words& options) {
    const Words cluster{"--chunk-tokens=4096", "--ranks-per-node=8", "--host-memory=200G"};
    return plan_of_8b(cluster + options)["layout"].value("row_ranks", 1);
  };
  EXPECT_EQ(row_ranks({"--ranks=8", "--seq-len=8192", "--global-batch=64"}), 1);
  EXPECT_EQ(row_ranks({"--ranks=8", "--seq-len=65536", "--global-batch=2"}), 4);
  EXPECT_EQ(row_ranks({"--ranks=8", "--seq-len=4000000", "--global-batch=1", "--disk-space=400G"}),
            8);
  const Words two_nodes{"--ranks=16", "--seq-len=65536", "--global-batch=1"};
  EXPECT_EQ(row_ranks(two_nodes), 16);
  EXPECT_EQ(row_ranks(two_nodes + Words{"--link-rate=0.1", "--lora-rank=1", "--zero=0"}), 8);
}

}  // namespace
}  // namespace lockstep::test
