#include "app/recipe/reward_recipe.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "io/text/text.hpp"

namespace lockstep {
namespace {

/// A list may have commas, spaces or both between its items.
std::vector<TypedValue> listed_items(const TypedValue& typed) {
  std::vector<TypedValue> items;
  for (std::string_view word : typed.texts()) {
    if (word.ends_with(',')) word.remove_suffix(1);
    for (const std::string& item : split_at_commas(word)) items.push_back({{item}, typed.origin});
  }
  return items;
}

BuiltInReward parse_reward(const TypedValue& typed) {
  using enum BuiltInReward;
  static const std::map<std::string, BuiltInReward> by_spelling{{"exactmatch", exact_match},
                                                                {"exact", exact_match},
                                                                {"em", exact_match},
                                                                {"finalnumber", final_number},
                                                                {"lastnumber", final_number},
                                                                {"number", final_number},
                                                                {"regex", regex},
                                                                {"regexp", regex},
                                                                {"regularexpression", regex},
                                                                {"pattern", regex}};
  std::string spelling = in_lower_case(typed.text());
  std::erase_if(spelling,
                [](char letter) { return letter == '-' || letter == '_' || letter == ' '; });
  const auto found = by_spelling.find(spelling);
  if (found == by_spelling.end()) typed.reject("exact-match, final-number or regex");
  return found->second;
}

ValueType<std::vector<BuiltInReward>> reward_list() {
  const auto parse = [](const TypedValue& typed) {
    std::vector<BuiltInReward> rewards;
    for (const TypedValue& item : listed_items(typed)) {
      rewards.push_back(parse_reward(item));
      if (std::ranges::count(rewards, rewards.back()) > 1) typed.reject("each reward once");
    }
    return rewards;
  };
  const auto to_yaml = [](const std::vector<BuiltInReward>& rewards) {
    std::string names;
    for (const BuiltInReward reward : rewards)
      names += (names.empty() ? "" : ",") + name_of(reward);
    return text_as_yaml(names);
  };
  return {"NAME,...", parse, to_yaml, {"exact-match", "final-number", "regex"}};
}

ValueType<std::vector<double>> signed_weights() {
  const auto parse = [](const TypedValue& typed) {
    std::vector<double> weights;
    for (TypedValue& item : listed_items(typed)) {
      const bool is_penalty = item.text().starts_with('-');
      if (is_penalty) item.words.front().erase(0, 1);
      const double size = value_types::real(Range::not_negative).parse(item);
      weights.push_back(is_penalty ? -size : size);
    }
    if (std::ranges::count(weights, 0.0) == std::ssize(weights))
      typed.reject("a weight other than 0");
    return weights;
  };
  return {"X,...", parse, [](const std::vector<double>& weights) {
            return text_as_yaml(fmt::to_string(fmt::join(weights, ",")));
          }};
}

}  // namespace

std::string name_of(BuiltInReward reward) {
  constexpr std::array names{"exact-match", "final-number", "regex"};
  return names.at(static_cast<std::size_t>(reward));
}

void RewardRecipe::declare_rewards(OptionList& list) {
  using namespace value_types;
  list.start(Section::post_training);
  list.add("reward", built_in_rewards, reward_list(),
           "For grpo: built-in rewards, of exact-match, final-number and regex");
  list.add("reward-pattern", reward_pattern, text("REGEX"),
           "What the reward regex searches an answer for");
  list.add("reward-field", reward_field, text("NAME"),
           "The field with the right answer (the reference, solution, answer or ground_truth)");
  list.add("reward-command", reward_command, texts("PROGRAM..."),
           "For grpo: a program that rewards answers, and its arguments")
      .recorded_if(false);
  list.add("reward-program", reward_program, text("TEXT"),
           "How a run records its --reward-command; this starts nothing");
  list.add("reward-weights", reward_weights, signed_weights(),
           "Of the built-in rewards, the reward model and the program, in that order (1 each)");
  list.add("reward-timeout", reward_timeout, time_span(),
           "How long the program may take for one reply (10m, or a third of --hang-timeout)")
      .recorded_if(false);
}

}  // namespace lockstep
