#include "app/commands/command_line.hpp"
#include "tests/support/baseline.hpp"
#include "tests/support/workloads.hpp"

namespace lockstep::test {
namespace {

TEST(TrainingOptions, ThatContradictEachOtherAreRefused) {
  for (const auto& entry : std::vector<std::pair<Words, std::string>>{
           {{"--loss-scale=0.5"}, "under the --loss-scale-floor of 1"},
           {{"--loss-scale-hysteresis=0"}, "--loss-scale-hysteresis: expected"},
           {{"--warmup-steps=1", "--warmup-ratio=0.1"}, "not both"},
           {{"--loss-scaling=static", "--loss-scale-window=5"}, "needs --loss-scaling dynamic"},
           {{"--warmup-from=2"}, "a share of --lr"},
           {{"--lr-epoch-factor=2"}, "at most 1"},
           {{"--warmup-ratio=3"}, "from 0 to 1"},
           {{"--lr-floor=1e-6"}, "needs an --lr-schedule"},
           {{"--lr-floor=1", "--lr-schedule=cosine"}, "at most --lr"},
           {{"--clip-warmup-steps=5"}, "need each other"},
           {{"--lora-alpha=4"}, "needs --lora-rank"},
           {{"--lora-rank=4", "--lora-targets=all-linear,q_proj"}, "all-linear alone"},
           {{"--adapter", fixture("tied")}, "adapter_config.json"}}) {
    const Words options = entry.first + Words{"--data", fixture("rows.jsonl")};
    EXPECT_THAT(refusal([&] { read_inputs(fixture("tied"), options); }), HasSubstr(entry.second));
  }
}

TEST(TrainingOptions, AreWrittenAndReadBack) {
  const Words options{"warmup-shape=log",    "warmup-from=0.1",        "schedule-timing=olmo",
                      "lr-epoch-factor=0.5", "weight-decay-on=linear", "precision=fp16",
                      "loss-scaling=static", "loss-scale=0.5",         "schedule-counts=steps"};
  Words arguments{"--data", fixture("rows.jsonl")};
  for (const std::string& option : options) arguments.push_back("--" + option);
  const Recipe recipe = read_inputs(fixture("tied"), arguments).recipe;
  for (const std::string& option : options) {
    EXPECT_THAT(recipe.to_yaml(),
                HasSubstr(std::string(option).replace(option.find('='), 1, ": ")));
  }
  const Scratch scratch;
  const Options again =
      parse_options(Command::train, {"--config", scratch.write("again.yaml", recipe.to_yaml())});
  EXPECT_EQ(Recipe::read(again, Command::train).to_yaml(), recipe.to_yaml());
}

TEST(TrainingOptions, WhatTheScheduleCountsIsWrittenInFp16Alone) {
  const auto counted = [](const char* precision) {
    const Inputs inputs =
        read_inputs(fixture("tied"), {"--data", fixture("rows.jsonl"), precision});
    return field_of(inputs.recipe.to_json(), "schedule-counts");
  };
  EXPECT_EQ(counted("--precision=fp16"), "updates");
  EXPECT_EQ(counted("--precision=bf16"), nullptr);
}

TEST(TrainingOptions, WeightDecayShrinksTheChosenTensorsAlone) {
  const Words names{"transformer.wte.weight", "transformer.wpe.weight",
                    "transformer.h.0.mlp.c_fc.weight", "transformer.ln_f.weight",
                    "transformer.ln_f.bias"};
  const Scratch scratch;
  const Path row = scratch.write("row.jsonl", R"({"input_ids": [1, 2, 3]})");
  const auto ones = [](const TensorSpec&, Index, std::span<float> values) {
    std::ranges::fill(values, 1.0F);
  };
  for (const auto& [choice, wanted] :
       std::map<std::string, std::vector<float>>{{"linear", {1, 1, 0.75, 1, 1}},
                                                 {"matrices", {0.75, 0.75, 0.75, 1, 1}},
                                                 {"weights", {0.75, 0.75, 0.75, 0.75, 1}},
                                                 {"all", {0.75, 0.75, 0.75, 0.75, 0.75}}}) {
    // With a vast epsilon, decay is all that moves a weight.
    const Inputs inputs = read_inputs(fixture("families/gpt2"),
                                      {"--data", row, "--init=random", "--lr=0.5", "--eps=1e12",
                                       "--weight-decay=0.5", "--weight-decay-on", choice});
    Session session(alone(), inputs, {.weights = ones});
    session.train();
    const Tensors after = session.weights();
    for (std::size_t i = 0; i < names.size(); ++i) {
      EXPECT_THAT(after.at(names[i]), testing::Each(wanted[i])) << choice << " " << names[i];
    }
  }
}

TEST(TrainingOptions, OfTheOlmoRecipeAreOlmosOwn) {
  const Options options =
      parse_options(Command::plan, {"--config", recipes_folder() / "olmo-dolma.yaml"});
  const Recipe recipe = Recipe::read(options, Command::plan);
  EXPECT_EQ(recipe.adamw.epsilon, 1e-5);
  EXPECT_EQ(recipe.decayed, Decayed::linear);
  // What OLMo's LinearWithWarmup gives these steps of 15,000.
  for (const auto& [step, rate] :
       {std::pair{1, 3.0054e-5}, {2500, 1.65e-4}, {5000, 3e-4}, {10000, 1.65e-4}, {15000, 3e-5}}) {
    EXPECT_NEAR(recipe.schedule.rate(step, 15000), rate, 1e-18) << step;
  }
}

TEST(InvarianceOfOptions, OtherTrainersSchedulesDecayAndScales) {
  const Words common{"--global-batch=12", "--steps=4", "--seq-len=12"};
  const Baseline deepspeed(
      fixture("tied"), common + Words{"--weight-decay-on=all", "--schedule-timing=deepspeed",
                                      "--warmup-shape=log", "--warmup-steps=3", "--precision=fp16",
                                      "--loss-scaling=static", "--loss-scale=128"});
  deepspeed.expect_match({3, world().size()});
  const Baseline olmo(
      fixture("untied"),
      common + Words{"--weight-decay-on=linear", "--schedule-timing=olmo", "--warmup-from=0.1",
                     "--warmup-steps=2", "--lr-epoch-factor=0.5", "--cut=both"});
  olmo.expect_match({2, world().size(), 1, Recompute::none, {Tier::host}});
}

}  // namespace
}  // namespace lockstep::test
