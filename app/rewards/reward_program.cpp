#include "app/rewards/reward_program.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <csignal>
#include <cstring>
#include <thread>

#include "app/terminal/console.hpp"
#include "app/terminal/stop_signals.hpp"

namespace lockstep {
namespace {

using std::chrono::milliseconds;

constexpr std::size_t longest_reply = std::size_t{1} << 20;
constexpr std::size_t longest_error_line = 2000;
constexpr milliseconds poll_interval{50};

std::string excerpt_of_line(std::string_view line) {
  constexpr std::size_t longest = 200;
  return "'" + printable(line.substr(0, longest)) + (line.size() > longest ? "...'" : "'");
}

/// Beyond fp32, the squares in a group's deviation could overflow.
std::optional<double> reward_in_reply(std::string_view line) {
  try {
    const Json reward = field_of(parse_json(line), "reward");
    if (reward.is_number() && std::abs(reward.get<double>()) <= FLT_MAX)
      return reward.get<double>();
    return std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// A shell that runs the real program turns a signal into 128 more.
bool may_be_part_of_stop(const ChildProcess::Ending& ending) {
  const int signal = ending.is_by_signal ? ending.number : ending.number - 128;
  constexpr std::array stopping{SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGXCPU};
  return std::ranges::count(stopping, signal) > 0;
}

}  // namespace

std::vector<std::string> words_of_command(const std::vector<std::string>& typed) {
  std::error_code unreadable;
  if (typed.size() != 1 || is_regular_file(Path(typed.front()), unreadable)) return typed;
  const std::string& text = typed.front();
  std::vector<std::string> words;
  bool is_in_word = false;
  char quote = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char character = text[at];
    if (quote == 0 && std::isspace(static_cast<unsigned char>(character)) != 0) {
      is_in_word = false;
      continue;
    }
    if (!std::exchange(is_in_word, true)) words.emplace_back();
    const char next = text[at + 1];
    const bool escapes = quote == 0 ? next != 0 : quote == '"' && (next == '"' || next == '\\');
    if (character == '\\' && escapes) {
      words.back() += text[++at];
    } else if (quote == 0 ? character == '"' || character == '\'' : character == quote) {
      quote = quote == 0 ? character : '\0';
    } else {
      words.back() += character;
    }
  }
  if (quote == 0 && !words.empty()) return words;
  throw InputError(fmt::format(
      "--reward-command: expected a program, with every quote closed, found '{}'", text));
}

RewardProgram::RewardProgram(const RewardRecipe& recipe)
    : words_(words_of_command(recipe.reward_command)),
      name_(fmt::format("the reward program ({:.200})", recipe.reward_program)),
      timeout_(recipe.reward_timeout) {}

std::vector<double> RewardProgram::ask(std::span<const std::string> lines) {
  if (lines.empty()) return {};
  try {
    return converse(lines);
  } catch (...) {
    // Its replies to these lines must not pass for those to later ones.
    if (process_) process_->kill_group();
    process_.reset();
    output_ = errors_ = last_error_line_ = "";
    throw;
  }
}

std::vector<double> RewardProgram::converse(std::span<const std::string> lines) {
  const bool is_first = !process_;
  if (is_first) in_context("--reward-command", [&] { process_.emplace(words_); });
  if (!is_first) refuse_surplus(milliseconds(0));
  const ChildProcess& process = process_.value();
  std::string text;
  for (const std::string& line : lines) text.append(line).push_back('\n');
  std::string_view unsent = text;

  std::vector<double> rewards;
  const auto awaited = [&] {
    return fmt::format("answer {} of {}", rewards.size() + 1, lines.size());
  };
  for (Seconds waited{}; rewards.size() < lines.size();) {
    throw_if_stopping();
    if (waited > timeout_) report_stall(awaited());
    const auto start = std::chrono::steady_clock::now();
    const std::size_t before = rewards.size();
    const bool was_over = process.ending() || process.has_closed_output();
    const bool has_read = exchange(unsent, was_over ? milliseconds(0) : poll_interval);
    take_replies(lines.size(), rewards);
    if (was_over && !has_read) report_end(awaited());
    // A job that was suspended has not waited.
    waited += std::min<Seconds>(std::chrono::steady_clock::now() - start, 4 * poll_interval);
    if (rewards.size() > before) waited = {};
  }
  // A program that always says too much must be found out before any of its rewards is used.
  refuse_surplus(is_first ? 2 * poll_interval : milliseconds(0));
  if (!unsent.empty()) fail("replied to answers that it had not read");
  return rewards;
}

bool RewardProgram::exchange(std::string_view& unsent, milliseconds patience) {
  const bool has_read = process_.value().exchange(unsent, output_, errors_, patience);
  pass_on_errors(false);
  return has_read;
}

void RewardProgram::pass_on_errors(bool is_last) {
  std::string_view rest = errors_;
  while (!rest.empty()) {
    const std::size_t end = std::min({rest.find_first_of("\r\n"), rest.size(), longest_error_line});
    if (end == rest.size() && !is_last) break;
    if (const std::string_view line = rest.substr(0, end); !trimmed(line).empty()) {
      last_error_line_ = line;
      say("reward program: " + last_error_line_);
    }
    rest.remove_prefix(std::max<std::size_t>(end, 1));
  }
  errors_.erase(0, errors_.size() - rest.size());
}

void RewardProgram::take_replies(std::size_t wanted, std::vector<double>& rewards) {
  std::string_view rest = output_;
  while (rewards.size() < wanted) {
    const std::size_t end = rest.find('\n');
    if (std::min(end, rest.size()) > longest_reply)
      fail("wrote a line of over 1 MiB, which starts " + excerpt_of_line(rest));
    if (end == std::string_view::npos) break;
    const std::string_view line = trimmed(rest.substr(0, end));
    rest.remove_prefix(end + 1);
    if (line.empty()) continue;
    const std::optional<double> reward = reward_in_reply(line);
    if (!reward) {
      fail(fmt::format(R"(replied {} to answer {} of {}; expected a line of JSON with a finite )"
                       R"(number, such as {{"reward": 0.5}}, and anything else on standard error)",
                       excerpt_of_line(line), rewards.size() + 1, wanted));
    }
    rewards.push_back(reward.value());
  }
  output_.erase(0, output_.size() - rest.size());
}

void RewardProgram::refuse_surplus(milliseconds patience) {
  const auto end = std::chrono::steady_clock::now() + patience;
  std::string_view nothing;
  do {
    exchange(nothing, patience / 10);
    if (!trimmed(output_).empty())
      fail("wrote more lines than it got answers: " + excerpt_of_line(trimmed(output_)));
    output_.clear();
  } while (std::chrono::steady_clock::now() < end);
}

void RewardProgram::report_end(const std::string& awaited) {
  // Its files close a moment before it has ended. And a scheduler signals every process of a job,
  // in any order.
  const ChildProcess& process = process_.value();
  std::string_view nothing;
  for (int waits = 0; waits < 100; ++waits) {
    throw_if_stopping();
    const std::optional<ChildProcess::Ending> ending = process.ending();
    const bool has_read = exchange(nothing, milliseconds(0));
    if (!has_read && ending && waits >= 5 && !may_be_part_of_stop(ending.value())) break;
    std::this_thread::sleep_for(milliseconds(10));
  }
  std::string how = "closed its standard output";
  if (const std::optional<ChildProcess::Ending> ending = process.ending()) {
    how = ending->is_by_signal ? fmt::format("was killed by signal {} ({})", ending->number,
                                             strsignal(ending->number))
                               : fmt::format("exited with status {}", ending->number);
  }
  fail(fmt::format("{} before its reply to {}", how, awaited));
}

void RewardProgram::report_stall(const std::string& awaited) {
  fail(fmt::format(
      "gave no reply to {} within {:g}s{}; it must flush its output after each line, and not wait "
      "for the end of its input. If it is just slow, raise --reward-timeout",
      awaited, timeout_.count(),
      output_.empty() ? "" : ", but for the unfinished line " + excerpt_of_line(output_)));
}

void RewardProgram::fail(const std::string& problem) {
  throw_if_stopping();
  pass_on_errors(true);
  const std::string last_words =
      last_error_line_.empty()
          ? ""
          : "; its last line on standard error was " + excerpt_of_line(last_error_line_);
  throw InputError(fmt::format("{} {}{}", name_, problem, last_words));
}

}  // namespace lockstep
