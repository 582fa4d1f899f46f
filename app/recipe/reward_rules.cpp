// The rules that relate GRPO's rewards to each other, and say who may name a program.
#include <fmt/core.h>

#include <algorithm>
#include <iomanip>
#include <sstream>

#include "app/options/duration.hpp"
#include "app/recipe/foreign_folders.hpp"
#include "app/recipe/recipe.hpp"
#include "io/text/text.hpp"
#include "io/tokenizer/pattern.hpp"
#include "parallel/comm/watchdog.hpp"

namespace lockstep {
namespace {

/// As it could be typed in one word.
std::string command_as_text(const std::vector<std::string>& words) {
  if (words.size() == 1) return words.front();
  std::ostringstream text;
  for (const std::string& word : words) {
    if (&word != &words.front()) text << ' ';
    if (word.find_first_of(" \t\n'\"\\") == std::string::npos) {
      text << word;
    } else {
      text << std::quoted(word);
    }
  }
  return text.str();
}

class RewardRules {
 public:
  RewardRules(const Options& options, Command command, Recipe& recipe)
      : options_(options), command_(command), recipe_(recipe) {}

  void settle() {
    require_own_command();
    if (recipe_.task != Task::grpo) return forget_rewards();
    settle_built_in();
    settle_program();
    settle_weights();
    settle_timeout();
  }

 private:
  bool scores_answers() const { return command_ != Command::plan && command_ != Command::prepare; }
  bool uses(BuiltInReward reward) const {
    return std::ranges::count(recipe_.built_in_rewards, reward) > 0;
  }

  /// An option from a config file gives way if the command line has overruled `by`.
  void refuse_unused(const char* name, const char* need, const char* by) const {
    if (!options_.has(name) || (options_.on_command_line(by) && !options_.on_command_line(name)))
      return;
    throw InputError(fmt::format("--{} needs {}", name, need));
  }

  /// Runs and models are passed around, and using one must not run its maker's program.
  void require_own_command() const {
    if (!options_.has("reward-command") || options_.on_command_line("reward-command")) return;
    // With no --config, it is from the recipe that `verify --replay` has read.
    const std::string place =
        options_.has("config") ? foreign_folder_around(options_.text("config")) : "a run's folder";
    if (place.empty()) return;
    throw InputError(fmt::format(
        "{}: this file lies in {}, and a program that is named there is never started; if you "
        "trust it, give --reward-command on the command line, or in a config file elsewhere",
        options_.origin("reward-command"), place));
  }

  void forget_rewards() {
    static_cast<RewardRecipe&>(recipe_) = {};
    if (command_ == Command::generate) return;
    for (const char* name : {"reward", "reward-pattern", "reward-field", "reward-command",
                             "reward-program", "reward-weights", "reward-timeout"}) {
      refuse_unused(name, "--task grpo", "task");
    }
  }

  void settle_built_in() {
    if (!uses(BuiltInReward::exact_match) && !uses(BuiltInReward::final_number)) {
      refuse_unused("reward-field", "--reward exact-match or final-number", "reward");
      recipe_.reward_field.clear();
    }
    if (!uses(BuiltInReward::regex)) {
      refuse_unused("reward-pattern", "--reward regex", "reward");
      recipe_.reward_pattern.clear();
      return;
    }
    if (recipe_.reward_pattern.empty())
      throw InputError("--reward regex needs --reward-pattern, the expression to search for");
    in_context(options_.origin("reward-pattern"), [&] {
      require_utf8(recipe_.reward_pattern);
      tokenizing::Pattern::in_perl_syntax(recipe_.reward_pattern);
    });
  }

  void settle_program() {
    if (!recipe_.reward_command.empty()) {
      recipe_.reward_program = command_as_text(recipe_.reward_command);
    } else if (!recipe_.reward_program.empty() && scores_answers()) {
      throw InputError(fmt::format(
          "{} only records that a program gave rewards, and starts none; if you trust it, name it "
          "with --reward-command on the command line. It was: {:.300}",
          options_.origin("reward-program"), recipe_.reward_program));
    }
  }

  void settle_weights() {
    const std::size_t count = recipe_.built_in_rewards.size() +
                              (recipe_.reward_model.empty() ? 0 : 1) +
                              (recipe_.reward_program.empty() ? 0 : 1);
    if (count == 0 && scores_answers())
      throw InputError("--task grpo needs a reward: --reward, --reward-model or --reward-command");
    std::vector<double>& weights = recipe_.reward_weights;
    if (count > 0 && !weights.empty() && weights.size() != count) {
      options_.reject("reward-weights",
                      fmt::format("a weight for each reward, so {}: the built-in ones, then the "
                                  "reward model, then the program",
                                  count));
    }
    if (std::ranges::count(weights, 1.0) == std::ssize(weights)) weights.clear();
  }

  /// The other ranks wait for the program in a collective, and their watchdog saves nothing.
  void settle_timeout() {
    if (recipe_.reward_program.empty()) {
      if (options_.has("reward-timeout"))
        throw InputError("--reward-timeout needs --reward-command");
      return;
    }
    Watchdog::Seconds hang = Watchdog::usual_timeout;
    if (options_.has("hang-timeout")) {
      hang = Watchdog::Seconds(
          parse_duration(in_lower_case(options_.text("hang-timeout"))).value_or(hang.count()));
    }
    if (!options_.has("reward-timeout")) recipe_.reward_timeout = hang / 3;
    if (recipe_.reward_timeout < hang) return;
    options_.reject("reward-timeout",
                    fmt::format("less than --hang-timeout, which is {:g}s and ends a job without "
                                "a save",
                                hang.count()));
  }

  const Options& options_;
  Command command_;
  Recipe& recipe_;
};

}  // namespace

void settle_rewards(const Options& options, Command command, Recipe& recipe) {
  RewardRules(options, command, recipe).settle();
}

}  // namespace lockstep
