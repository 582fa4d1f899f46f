#pragma once

#include <span>

#include "app/recipe/reward_recipe.hpp"
#include "app/rewards/child_process.hpp"

namespace lockstep {

/// The words of `--reward-command`. A single one that is no file's name is split at its spaces,
/// with a shell's quotes and backslashes and nothing else of a shell.
std::vector<std::string> words_of_command(const std::vector<std::string>& typed);

/// The conversation with the user's reward program, which starts with the first question.
class RewardProgram {
 public:
  explicit RewardProgram(const RewardRecipe& recipe);

  /// Sends the lines, and returns the reward in the reply to each. A program that dies, stalls or
  /// talks nonsense is an input error, and a request to stop is the error of `throw_if_stopping`.
  /// Either ends the program.
  std::vector<double> ask(std::span<const std::string> lines);

 private:
  using Seconds = std::chrono::duration<double>;

  std::vector<double> converse(std::span<const std::string> lines);
  bool exchange(std::string_view& unsent, std::chrono::milliseconds patience);
  void pass_on_errors(bool is_last);
  void take_replies(std::size_t wanted, std::vector<double>& rewards);
  void refuse_surplus(std::chrono::milliseconds patience);
  [[noreturn]] void report_end(const std::string& awaited);
  [[noreturn]] void report_stall(const std::string& awaited);
  [[noreturn]] void fail(const std::string& problem);

  std::vector<std::string> words_;
  std::string name_;
  Seconds timeout_;
  std::optional<ChildProcess> process_;
  std::string output_, errors_;  ///< Read, and not yet taken.
  std::string last_error_line_;
};

}  // namespace lockstep
