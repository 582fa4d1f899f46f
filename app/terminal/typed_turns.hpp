#pragma once

#include <optional>
#include <string>

namespace lockstep {

/// The turns that a user types, or that a pipe gives: one for each line of standard input that is
/// not blank. A backslash at the end of a line continues the turn.
class TypedTurns {
 public:
  /// On a terminal, Ctrl-C is from now on a request and no longer ends the process.
  explicit TypedTurns(bool has_terminal);

  /// Waits for a fraction of a second at most. Refuses a turn that is too long, and then goes on
  /// after it.
  std::optional<std::string> next();
  bool has_ended() const { return is_closed_ && unread_.empty() && turn_.empty(); }

  /// Whether Ctrl-C was pressed since the last call.
  static bool take_interrupt();

 private:
  void read_more();
  std::optional<std::string> next_line();

  bool has_terminal_;
  bool is_closed_ = false;
  std::string unread_;
  std::string turn_;  ///< Its lines so far.
};

}  // namespace lockstep
