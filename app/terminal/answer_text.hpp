#pragma once

#include <string>

namespace lockstep {

/// As `printable`, but line ends and tabs stay.
std::string printable_lines(std::string_view text);

/// Writes to standard output at once, and says whether it could.
bool print_unended(const std::string& text);

/// Prints an answer while it grows. Decoding one more token may change the end of the text, so that
/// waits.
class GrowingAnswer {
 public:
  void show(std::string_view so_far);
  /// Prints the rest, and ends the line.
  void finish(const std::string& whole);

 private:
  std::string shown_;
};

}  // namespace lockstep
