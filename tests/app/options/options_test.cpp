#include "app/commands/command_line.hpp"
#include "app/planning/layout.hpp"
#include "tests/io/data/data_files.hpp"
#include "tests/support/session.hpp"

namespace lockstep::test {
namespace {

Words required() { return {"--model", "m", "--data", "d"}; }

Recipe recipe_of(const Words& arguments, Command command = Command::train) {
  return Recipe::read(parse_options(command, arguments), command);
}

TEST(Options, ErrorsNameTheOptionAndTheValue) {
  for (const auto& entry : std::map<Words, std::string>{
           {{"--globl-batch", "2"}, "unknown option --globl-batch; the nearest is --global-batch"},
           {{"--seq_len=8"}, "the nearest is --seq-len"},
           {{"--learning_rate", "1"}, "give --lr 1"},
           {{"--step", "2"}, "the nearest is --steps"},
           {{"--lr", "1", "stray"}, "found 'stray'"},
           {{"--lr"}, "--lr"},
           {{"--out", "--lr", "1"}, "--out"},
           {{"--lr", "1", "--lr", "2"}, "--lr is given twice"},
           {{"--lr", "-1"}, "--lr: expected a number of at least 0, found '-1'"},
           {{"--lr", "nan"}, "found 'nan'"},
           {{"--lr", "0,1"}, "found '0,1'"},
           {{"--eps", "1e-60"}, "--eps"},
           {{"--beta2", "1"}, "--beta2"},
           {{"--steps", "1.5"}, "--steps: expected a whole number"},
           {{"--micro-batch", "0"}, "--micro-batch"},
           {{"--steps", "1", "--epochs", "1"}, "not both"},
           {{"--shuffle", "maybe"}, "expected true or false"},
           {{"--task", "classify", "--pack", "true"}, "--pack needs --task lm"},
           {{"--label-field", "a"}, "--label-field needs --task classify"},
           {{"--task", "classify", "--labels", "a,b,a"}, "different names"},
           {{"--eval-fraction", "0.1", "--eval-data", "e"}, "not both"},
           {{"--eval-fraction", "1"}, "--eval-fraction"},
           {{"--show", "1"}, "prepare only"},
           {{"--template", "missing.jinja"}, "--template"},
           {{"--text-field", "a", "--prompt-field", "b"}, "cannot be combined"},
           {{"--decay-steps", "2"}, "--decay-steps needs --lr-schedule wsd"},
           {{"--decay-shape", "linear"}, "--decay-shape needs --lr-schedule wsd"},
           {{"--lr-schedule=wsd", "--decay-steps=2", "--decay-ratio=0.5"}, "not both"},
           {{"--lr-timescale", "2"}, "needs --lr-schedule inverse-sqrt"},
           {{"--lr-schedule=wsd", "--schedule-steps=9"}, "needs --lr-schedule linear"},
           {{"--lr-schedule", "polynomial", "--lr", "1e-8"}, "above 1e-7"}}) {
    EXPECT_THAT(refusal([&] { recipe_of(required() + entry.first); }), HasSubstr(entry.second));
  }
  EXPECT_EQ(refusal([] { recipe_of({"--data", "d"}); }), "--model is required");
  EXPECT_THAT(refusal([] { recipe_of({"--out", "o"}, Command::eval); }), HasSubstr("train only"));
}

TEST(Options, OtherTrainersNamesGetOursInOneError) {
  const auto error = [](const Words& theirs) {
    return refusal([&] { recipe_of(required() + theirs); });
  };
  EXPECT_THAT(error({"--learning_rate", "2e-4", "--per_device_train_batch_size=4",
                     "--gradient_accumulation_steps", "16", "--lr-floor", "0", "--bf16",
                     "--num_train_epochs", "3", "--warmup_ratio", "0.1", "--fp16", "False",
                     "--max_steps", "-1", "--lr_scheduler_type", "inverse_sqrt", "--tf99"}),
              AllOf(HasSubstr("for --learning_rate give --lr 2e-4;"),
                    HasSubstr("for --per_device_train_batch_size give --micro-batch 4;"),
                    HasSubstr("for --bf16 give --precision bf16;"),
                    HasSubstr("for --num_train_epochs give --epochs 3;"),
                    HasSubstr("give --warmup-ratio 0.1; leave out --fp16; leave out --max_steps;"),
                    HasSubstr("give --lr-schedule inverse-sqrt; --tf99 is unknown"),
                    HasSubstr("4 x 16 x 1 = 64"), HasSubstr("4 x 16 x 8 = 512")));
  EXPECT_THAT(error({"--gradient-accumulation-steps", "16"}),
              AllOf(HasSubstr("give --global-batch"), HasSubstr("--micro-batch x 16 x devices")));
  EXPECT_THAT(error({"--lora_rank", "8", "--lora_target", "all"}),
              AllOf(HasSubstr("give --lora-rank 8"), HasSubstr("give --lora-targets all-linear")));
  EXPECT_THAT(error({"--seed=1", "job.yaml"}), HasSubstr("after --config"));
  const Scratch scratch;
  const Path file = scratch.write("c.yaml", "seed: 1\nmicro_batch_size: 2\nbf16: true\n");
  EXPECT_THAT(error({"--config", file}),
              AllOf(HasSubstr("c.yaml line 2"), HasSubstr("give micro-batch: 2;"),
                    HasSubstr("give precision: bf16"), HasSubstr("2 x 1 x 8 = 16")));
}

TEST(Options, AScheduleOnTheCommandLineReplacesAllOfAFilesOwn) {
  const Scratch scratch;
  const auto schedule_after = [&](const std::string& own, const Words& changes) {
    Recipe recipe =
        recipe_of(required() + changes +
                  Words{"--steps=30", "--seq-len=9", "--config", scratch.write("c.yaml", own)});
    recipe.resolve_length(1);
    const std::string yaml = recipe.to_yaml();
    EXPECT_EQ(recipe_of({"--config", scratch.write("again.yaml", yaml)}).to_yaml(), yaml);
    return recipe.schedule;
  };
  const std::string wsd = "lr-schedule: wsd\ndecay-steps: 7\ndecay-shape: linear\n";
  EXPECT_EQ(schedule_after(wsd, {}).cooldown.steps, 7);
  EXPECT_EQ(schedule_after(wsd, {"--decay-ratio=0.5"}).cooldown.steps, 15);
  EXPECT_EQ(schedule_after(wsd, {"--lr-schedule=cosine"}).cooldown.steps, 0);
  EXPECT_EQ(schedule_after(wsd, {"--lr-schedule=constant"}).cooldown.steps, 0);
  EXPECT_EQ(schedule_after(wsd, {"--lr-floor=1e-5", "--warmup-from=0"}).start_share, 0);
  EXPECT_EQ(schedule_after("lr-schedule: inverse-sqrt\nlr-timescale: 5", {"--lr-schedule=wsd"})
                .cooldown.steps,
            3);
  EXPECT_THAT(refusal([&] { schedule_after(wsd, {"--decay-steps=31"}); }),
              HasSubstr("at most the run's 30 steps"));
}

TEST(Options, DurationsHaveUnitsOrSlurmsForm) {
  const auto seconds = [](const std::string& typed) {
    return parse_options(Command::train, {"--time-limit=" + typed})
        .read<RunOptions>()
        .time_limit.value()
        .count();
  };
  for (const auto& [typed, wanted] : std::map<std::string, double>{{"90s", 90},
                                                                   {"1.5H", 5400},
                                                                   {"3h 50m", 13800},
                                                                   {"2d1min", 172860},
                                                                   {"59:30", 3570},
                                                                   {"03:50:00", 13800},
                                                                   {"1-00:00:08", 86408}}) {
    EXPECT_EQ(seconds(typed), wanted) << typed;
  }
  for (const char* typed :
       {"90", "0s", "-1s", "1h30", "5ms", "1,5h", "1-12:00", "1:", "1:2:3:4", "h"}) {
    EXPECT_THAT(refusal([&] { seconds(typed); }), HasSubstr("expected a duration")) << typed;
  }
}

TEST(Options, ALayoutThatCannotBeMetIsRefused) {
  for (const auto& entry : std::map<Words, std::string>{
           {{"--shard-size", "4"}, "a divisor of the 6 ranks"},
           {{"--shard-size", "12"}, "--shard-size"},
           {{"--zero", "0", "--shard-size", "2"}, "--zero 0 shards nothing"},
           {{"--zero", "4"}, "--zero"},
           {{"--device", "cuda"}, "--device: expected cpu"},
           {{"--offload-params", "nvme"}, "--offload-params: expected none, host or disk"},
           {{"--host-memory", "4000"}, "--host-memory: expected a size with a unit"},
           {{"--host-memory", "0G"}, "--host-memory"},
           {{"--device-memory", "-1G"}, "--device-memory"},
           {{"--device-memory", "1.2.3G"}, "--device-memory"},
           {{"--device-memory", "99999999T"}, "--device-memory"},
           {{"--ranks", "2"}, "--ranks is an option of plan only"}}) {
    EXPECT_THAT(refusal([&] {
                  Layout::read(parse_options(Command::train, entry.first), Command::train, 6, 1);
                }),
                HasSubstr(entry.second));
  }
}

TEST(Options, SizesAreInPowersOf1024) {
  for (const auto& [typed, bytes] : std::map<std::string, Index>{{"512M", Index{512} << 20},
                                                                 {"40g", Index{40} << 30},
                                                                 {"1.5GiB", Index{3} << 29},
                                                                 {"2TB", Index{2} << 40},
                                                                 {"64K", 65536},
                                                                 {"100B", 100}}) {
    const Options options = parse_options(Command::train, {"--host-memory", typed});
    EXPECT_EQ(options.read<Layout>().budgets[Tier::host], bytes) << typed;
  }
}

TEST(ConfigFile, TakesDashesOrUnderscoresAndYieldsToTheCommandLine) {
  const Scratch scratch;
  const Path file =
      scratch.write("c.yaml",
                    "\xef\xbb\xbf# note\r\nmodel: m\r\ndata: [a, b]\r\nglobal_batch: 3\r\n"
                    "micro-batch: '2'\r\nshuffle: False\r\nlr: 1e-3\rsteps: 9\r\n"
                    "prompt_field: q");
  const Recipe recipe =
      recipe_of({"--config", file, "--lr", "0.5", "--epochs", "2", "--text-field", "t"});
  EXPECT_THAT(recipe.data, ElementsAre("a", "b"));
  EXPECT_EQ(recipe.global_batch, 3);
  EXPECT_EQ(recipe.micro_batch, 2);
  EXPECT_FALSE(recipe.shuffle);
  EXPECT_EQ(recipe.schedule.peak, 0.5);
  EXPECT_EQ(recipe.steps, 0);
  EXPECT_EQ(recipe.format.prompt_field, "");
}

TEST(ConfigFile, GivesTheSameRecipeHoweverItWasSaved) {
  const Scratch scratch;
  const auto read = [&](const std::string& text) {
    return recipe_of(required() + Words{"--config", scratch.write("c.yaml", text)}).to_yaml();
  };
  const std::string clean = "task: classify\nlabels: a,b\nglobal-batch: 3\n";
  for (const std::string& saved :
       {in_utf16(clean, "\xff\xfe"), in_utf16(clean, "\xfe\xff"),
        std::string(
            "# Title\r\n---\r\n\r\nTask: Classify\r\nlabels: [a, b]\r\n\r\nGLOBAL_BATCH:\t3")}) {
    EXPECT_EQ(read(saved), read(clean));
  }
  for (const auto& entry :
       std::map<std::string, std::string>{{"My run\n" + clean, "a comment after #"},
                                          {"lr=1\nsteps=2\n", "'name: value'"},
                                          {", lr: 1\n", "line 1: broken YAML"},
                                          {"seed: 1\nout: caf\xe9\n", "line 2: expected UTF-8"},
                                          {"seed: 1\n\x04lr: 1\n", "line 2: expected text"},
                                          {"lr: " + std::string(50'000, '['), "nested too deep"}}) {
    EXPECT_THAT(refusal([&] { read(entry.first); }), HasSubstr(entry.second));
  }
}

TEST(ConfigFile, ErrorsNameTheLine) {
  for (const auto& [line, problem] : std::map<std::string, std::string>{
           {"warmup_step: 3", "warmup_step: unknown name; the nearest is warmup-steps"},
           {"lr: fast", "lr: expected a number"},
           {"lr:", "found nothing"},
           {"lr: [1, 2]", "a list"},
           {"seed: 2", "given twice"},
           {"lr:\u00a01: 2: 3", "no-break space"},
           {"lr: a: b", "broken YAML"}}) {
    const Scratch scratch;
    const Words arguments =
        required() + Words{"--config", scratch.write("c.yaml", "seed: 1\n" + line)};
    EXPECT_THAT(refusal([&] { recipe_of(arguments); }),
                AllOf(HasSubstr("c.yaml line 2"), HasSubstr(problem)));
  }
}

TEST(Recipe, ReadsBackTheSame) {
  const Scratch scratch;
  const std::string awkward = "a: \"b\" #\n\xc3\xa9\\";
  Recipe recipe = recipe_of(required() + Words{"--eval-data", "e", "--prompt-field", awkward,
                                               "--response-field", "null", "--steps", "3",
                                               "--seq-len", "9", "--lr", "0.1234567890123456"});
  const std::string yaml = recipe.to_yaml();
  recipe = recipe_of({"--config", scratch.write("recipe.yaml", yaml)});
  EXPECT_EQ(recipe.format.prompt_field, awkward);
  EXPECT_EQ(recipe.schedule.peak, 0.1234567890123456);
  EXPECT_EQ(recipe.to_yaml(), yaml);
}

TEST(Recipe, APlainOneIsShort) {
  Words names;
  const Json written = recipe_of(required()).to_json();
  for (const auto& field : written.items()) names.push_back(field.key());
  EXPECT_THAT(names, ElementsAre("beta1", "beta2", "clip-norm", "data", "data-rules", "eps",
                                 "global-batch", "init", "lr", "lr-schedule", "micro-batch",
                                 "model", "precision", "seed", "seq-len", "shuffle", "steps",
                                 "template", "warmup-steps", "weight-decay"));
}

TEST(Recipe, WritesTheOptionsOfData) {
  for (const Words& options :
       {Words{"eval-fraction=0.25", "pack=true", "max-prompt-len=7", "template=alpaca",
              "parse-special-tokens=true", "tsv-quotes=text", "token-dtype=uint32"},
        Words{"task=classify", "labels=no,yes", "label-field=l", "pair-field=p", "text-field=t"}}) {
    Words arguments = required();
    for (const std::string& option : options) arguments.push_back("--" + option);
    const Json written = recipe_of(arguments).to_json();
    for (const std::string& option : options) {
      const std::string name = option.substr(0, option.find('='));
      const Json& value = written.at(name);
      EXPECT_EQ(name + "=" + (value.is_string() ? value.get<std::string>() : value.dump()), option);
    }
  }
}

TEST(Recipe, CountsStepsFromEpochs) {
  const auto steps = [](const char* epochs) {
    return read_inputs(fixture("tied"),
                       {"--data", fixture("rows.jsonl"), "--global-batch", "5", "--epochs", epochs})
        .recipe.steps;
  };
  EXPECT_EQ(steps("1"), 5);
  EXPECT_EQ(steps("0.01"), 1);
  EXPECT_EQ(steps("2.2"), 11);
}

}  // namespace
}  // namespace lockstep::test
