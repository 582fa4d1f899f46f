#include "app/terminal/typed_turns.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <utility>

#include "io/text/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

/// Linux drops what is typed beyond this.
constexpr std::size_t longest_typed_line = 4095;
constexpr std::size_t longest_turn = std::size_t{16} << 20;

std::atomic<bool> was_interrupted = false;

}  // namespace

TypedTurns::TypedTurns(bool has_terminal) : has_terminal_(has_terminal) {
  if (has_terminal) std::signal(SIGINT, [](int /*number*/) { was_interrupted = true; });
}

bool TypedTurns::take_interrupt() { return was_interrupted.exchange(false); }

void TypedTurns::read_more() {
  constexpr int longest_wait_ms = 250;
  pollfd input{STDIN_FILENO, POLLIN, 0};
  if (poll(&input, 1, longest_wait_ms) <= 0) return;
  std::array<char, 1 << 16> bytes{};
  const ssize_t count = read(STDIN_FILENO, bytes.data(), bytes.size());
  if (count > 0) unread_.append(bytes.data(), count);
  is_closed_ = count == 0 || (count < 0 && errno != EINTR && errno != EAGAIN);
}

std::optional<std::string> TypedTurns::next_line() {
  const std::size_t end = unread_.find('\n');
  if (end == std::string::npos && (!is_closed_ || has_ended())) return std::nullopt;
  std::string line(without_mark(std::string_view(unread_).substr(0, end)));
  unread_.erase(0, end == std::string::npos ? end : end + 1);
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

std::optional<std::string> TypedTurns::next() {
  if (!is_closed_ && unread_.find('\n') == std::string::npos) read_more();
  if (unread_.size() + turn_.size() > longest_turn) {
    unread_ = turn_ = "";
    throw InputError(fmt::format("expected a turn of at most {} MiB", longest_turn >> 20));
  }
  while (const std::optional<std::string> line = next_line()) {
    if (has_terminal_ && line->size() >= longest_typed_line) {
      turn_.clear();
      throw InputError(fmt::format(
          "a terminal cuts a line at {} bytes; break it with a backslash and Enter, or use --data",
          longest_typed_line));
    }
    turn_ += *line;
    if (line->ends_with('\\')) {
      turn_.back() = '\n';
    } else if (std::string turn = std::exchange(turn_, {}); !trimmed(turn).empty()) {
      return turn;
    }
  }
  return std::nullopt;
}

}  // namespace lockstep
