#pragma once

#include <cstdio>
#include <string>

#include "app/terminal/progress_bar.hpp"
#include "app/terminal/terminal.hpp"
#include "io/text/text.hpp"

namespace lockstep {

/// A message for people: one line on standard error.
void say(const std::string& message);

/// While it lives, messages for people stand in two columns, of subjects and of what is said about
/// them. A message's subject is what precedes its first colon.
class MessageColumns {
 public:
  MessageColumns();
  MessageColumns(const MessageColumns&) = delete;
  MessageColumns& operator=(const MessageColumns&) = delete;
  ~MessageColumns();
};

/// A result for programs: one line on standard output, flushed for logs that are being followed.
/// Says whether it was written.
inline bool print_line(const std::string& line) {
  const ProgressBar::Hidden hidden;
  return std::fputs((line + "\n").c_str(), stdout) >= 0 && std::fflush(stdout) == 0;
}

}  // namespace lockstep
