#include "app/terminal/console.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>

namespace lockstep {
namespace {

std::atomic<bool> has_columns = false;

constexpr std::size_t subject_width = 17;

std::size_t characters_in(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

std::string in_columns(std::string_view message) {
  const std::size_t colon = message.find(": ");
  const bool has_subject = colon < subject_width;
  std::string text =
      fmt::format("{:{}}", has_subject ? message.substr(0, colon) : "", subject_width);
  if (has_subject) message.remove_prefix(colon + 2);
  const std::size_t room = std::clamp<std::size_t>(terminal_columns(), 40, 120) - subject_width - 1;
  for (std::size_t used = 0; !message.empty();) {
    const std::string_view word = message.substr(0, message.find(' ', 1));
    message.remove_prefix(word.size());
    const bool wraps = used > 0 && used + characters_in(word) > room;
    if (wraps) text += "\n" + std::string(subject_width - 1, ' ');
    used = (wraps ? 0 : used) + characters_in(word);
    text += word;
  }
  return text;
}

}  // namespace

void say(const std::string& message) {
  const std::string text = printable(message);
  const ProgressBar::Hidden hidden;
  std::fputs(((has_columns ? in_columns(text) : "lockstep: " + text) + "\n").c_str(), stderr);
}

MessageColumns::MessageColumns() { has_columns = prints_for_people(); }

MessageColumns::~MessageColumns() {
  if (has_columns.exchange(false)) {
    const ProgressBar::Hidden hidden;
    std::fputs("\n", stderr);
  }
}

}  // namespace lockstep
