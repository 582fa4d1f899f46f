#include "app/recipe/recorded_recipe.hpp"

#include "app/commands/command_line.hpp"
#include "app/inputs/identity.hpp"
#include "app/options/parser.hpp"
#include "tests/support/files.hpp"

namespace lockstep::test {
namespace {

Json record_of(const Words& arguments) {
  const Options options = parse_options(Command::train, Words{"--model=m", "--data=d"} + arguments);
  Recipe recipe = Recipe::read(options, Command::train);
  // As if the model and the data had made every choice matter.
  recipe.has_padding = recipe.needs_closing = recipe.adapter_has_more = true;
  recipe.format.encoding.date_matters = true;
  recipe.resolve_length(100);
  return recipe.to_json();
}

Words changes(const Json& before, const Json& now) {
  return differences({{"recipe", before}}, {{"recipe", now}});
}

/// Two values that an option of this type takes, neither of them usual.
Words two_values(const Option& option) {
  const std::map<std::string, Words> particular{{"columns", {"text=a", "text=b"}},
                                                {"labels", {"a,b", "b,a"}},
                                                {"data-weights", {"1,2", "1,3"}},
                                                {"lora-tokens", {"3", "3,4"}},
                                                {"reward", {"exact-match", "final-number"}},
                                                {"skip-spikes", {"3", "4"}},
                                                {"task", {"lm", "dpo"}},
                                                {"template-args", {R"({"a": 1})", R"({"a": 2})"}},
                                                {"template-date", {"2026-01-01", "2026-01-02"}},
                                                {"loss-scale", {"3", "4"}}};
  if (particular.contains(option.name)) return particular.at(option.name);
  if (!option.keywords.empty()) return {option.keywords.front(), option.keywords.back()};
  return option.placeholder == "X" ? Words{"0.25", "0.5"} : Words{"3", "4"};
}

TEST(RecordedRecipe, TheResumeCheckSeesEveryOption) {
  // Between them, these make each option usable, and let it decide something.
  const std::vector<Words> settings{{},
                                    {"--task=classify"},
                                    {"--data=e"},
                                    {"--optimizer=muon"},
                                    {"--lora-rank=2", "--precision=fp16"},
                                    {"--lr=1", "--lr-schedule=linear", "--clip-warmup-steps=1"},
                                    {"--lr=1", "--lr-schedule=linear"},
                                    {"--lr-schedule=inverse-sqrt", "--decay-steps=1"},
                                    {"--clip-warmup-factor=2"},
                                    {"--eval-fraction=0.1"},
                                    {"--eval-fraction=0.1", "--eval-generate=true"},
                                    {"--task=dpo"},
                                    {"--task=dpo", "--preference-loss=simpo"},
                                    {"--task=dpo", "--preference-loss=kto"},
                                    {"--task=distill", "--teacher=t"},
                                    {"--task=distill", "--teacher=t", "--divergence=minillm"},
                                    {"--task=grpo"},
                                    {"--task=grpo", "--reward=regex"},
                                    {"--task=grpo", "--reward=exact-match"}};
  Words unseen;
  for (const Option& option : Recipe::declared()) {
    const auto is_seen = [&](const Words& others) {
      const auto record = [&](const std::string& value) {
        return record_of(others + Words{"--" + option.name + "=" + value});
      };
      try {
        const Words values = two_values(option);
        return !changes(record(values[0]), record(values[1])).empty();
      } catch (const InputError&) {
        return false;
      }
    };
    if (std::ranges::none_of(settings, is_seen)) unseen.push_back(option.name);
  }
  // Fingerprints stand for those that name files, and only generate takes a prompt.
  // --reward-command sets --reward-program, and how long a program may take decides no result.
  EXPECT_THAT(unseen, ElementsAre("model", "adapter", "data", "eval-data", "template", "prompt",
                                  "system", "chat", "reference", "teacher", "reward-model",
                                  "reward-program", "reward-timeout"));
}

/// A recipe of a later release, with one more option. Its one declaration is all that it adds.
struct LaterRecipe : Recipe {
  double smoothing = 0;

  void declare(OptionList& list) {
    Recipe::declare(list);
    list.add("smoothing", smoothing, value_types::real(Range::fraction), "Smooth the labels")
        .by_default("0.10");
  }
};

Json later_values(const Words& arguments, std::string* yaml = nullptr) {
  const OptionList& declared = options_declared_by<LaterRecipe>();
  Options options;
  OptionParser(declared, Command::train).read_arguments(Words{"--model=m"} + arguments, 0, options);
  auto recipe = options.read<LaterRecipe>();
  OptionList list;
  recipe.declare(list);
  if (yaml != nullptr) *yaml = recorded_yaml(list);
  return with_implied_values(declared, recorded_json(recorded_yaml(list)));
}

TEST(RecordedRecipe, ANewOptionNeedsOneDeclaration) {
  const OptionList& declared = options_declared_by<LaterRecipe>();
  EXPECT_THAT(describe_options("", {declared.find("smoothing")}),
              HasSubstr("Smooth the labels (0.10)"));
  EXPECT_THAT(refusal([] { later_values({"--smoothing=1"}); }), HasSubstr("from 0 to under 1"));

  Options earlier;
  earlier.add("model", {"m"});
  const Json before = with_implied_values(declared, earlier.read<Recipe>().to_json());
  std::string yaml;
  EXPECT_THAT(changes(before, later_values({}, &yaml)), ElementsAre());
  EXPECT_THAT(yaml, HasSubstr("\nsmoothing: 0.1\n"));
  EXPECT_THAT(changes(before, later_values({"--smoothing=0.2"})),
              ElementsAre("--smoothing was 0.1 and is 0.2"));
}

TEST(RecordedRecipe, AnAbsentOptionEqualsItsDefault) {
  const Json whole = record_of({});
  Json record = whole;
  record.erase("beta1");
  record["pack"] = false;
  EXPECT_THAT(changes(record, whole), ElementsAre());
  EXPECT_THAT(changes(record, record_of({"--beta1=0.8", "--cut=both"})),
              ElementsAre("--beta1 was 0.9 and is 0.8", "--cut was end and is both"));
  record["of-a-later-release"] = 1;
  EXPECT_THAT(changes(record, whole), ElementsAre("--of-a-later-release was 1 and is not set"));
}

// Stored runs rely on these. To change the default of one, declare the value here with `formerly`.
TEST(RecordedRecipe, WhatAnAbsentOptionMeansNeverChanges) {
  const Json meanings = Json::parse(R"({
    "adapter-brings": "weights", "clip-warmup-steps": 0, "close-chats": "never", "cut": "end",
    "dropout": true, "eval-generate": false, "loss-scaling": "dynamic", "lora-tokens": "none",
    "lr-epoch-factor": 1, "pack": false, "parse-special-tokens": false, "schedule-counts": "steps",
    "schedule-timing": "transformers", "scored-token": "last", "skip-spikes": 0,
    "token-dtype": "auto", "top-k": 0, "top-p": 1, "tsv-quotes": "auto", "warmup-from": 0,
    "data-rules": 1, "template-date": "none", "warmup-shape": "linear", "weight-decay-on": "matrices"})");
  const Json with_companions = with_implied_values(
      Recipe::declared(),
      {{"adapter", "a"}, {"task", "classify"}, {"lora-rank", 1}, {"loss-scale", 1}});
  for (const auto& [name, value] : meanings.items()) EXPECT_EQ(with_companions.at(name), value);
  const Json alone = with_implied_values(Recipe::declared(), Json::object());
  EXPECT_EQ(alone.at("task"), "lm");
  EXPECT_EQ(alone.at("lora-rank"), 0);
  EXPECT_FALSE(alone.contains("schedule-counts"));
}

TEST(Declarations, NoCommandHasTwoOptionsOfOneName) {
  std::set<std::pair<Command, std::string>> seen;
  for (const Option& option : all_options()) {
    for (const Command command : option.commands)
      EXPECT_TRUE(seen.emplace(command, option.name).second) << option.name;
  }
  EXPECT_THROW(parse_options(Command::train, {}).has("mispelt"), std::logic_error);
}

}  // namespace
}  // namespace lockstep::test
