#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "app/options/options.hpp"

namespace lockstep {

struct Recipe;

enum class BuiltInReward { exact_match, final_number, regex };

/// As `--reward` spells it.
std::string name_of(BuiltInReward reward);

/// The part of a recipe that says what a sampled answer is worth.
struct RewardRecipe {
  std::vector<BuiltInReward> built_in_rewards;
  std::string reward_pattern;
  std::string reward_field;  ///< Empty for the usual ones.
  /// Of the built-in rewards, the reward model and the program. Empty if each is 1.
  std::vector<double> reward_weights;

  /// What may be started. It is never recorded, so no run's folder can name it.
  std::vector<std::string> reward_command;
  /// The same as one text, which is recorded and compared and starts nothing.
  std::string reward_program;
  std::chrono::duration<double> reward_timeout{};

  void declare_rewards(OptionList& list);
};

/// Follows `settle_post_training`.
void settle_rewards(const Options& options, Command command, Recipe& recipe);

}  // namespace lockstep
