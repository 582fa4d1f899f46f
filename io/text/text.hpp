#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "io/system/file.hpp"

namespace lockstep {

/// A byte that UTF-8 never uses. Put into users' text, it says that no special token starts at the
/// next character; templates keep it with that character.
inline constexpr char plain_mark = '\xff';

inline std::string unmarked(std::string text) {
  std::erase(text, plain_mark);
  return text;
}

inline constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

inline std::string_view without_mark(std::string_view text) {
  return text.substr(text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
}

/// A whole file as `TextStream` reads it, with its own line ends, checked to be UTF-8.
std::string read_text(const Path& path, std::size_t most_bytes = std::size_t{256} << 20);

/// Calls `visit(line, number)` for each line of a text file that is not blank, without holding the
/// whole file. Lines may end in LF, CRLF or CR. Input errors from `visit` get the file and line.
void for_each_line(const Path& path, const std::function<void(std::string_view, Index)>& visit);

/// With LF for each CRLF or CR.
std::string with_plain_line_ends(std::string_view text);

/// The bytes that the first character of `text` takes; 0 if it is not valid UTF-8.
std::size_t first_character(std::string_view text, char32_t& code_point);
void require_utf8(std::string_view text);
/// The error names the line, for a text that starts at `first_line` of `file`.
void require_utf8(std::string_view text, const Path& file, Index first_line);

/// Each part is trimmed.
std::vector<std::string> split_at_commas(std::string_view text);
/// These two know ASCII only.
std::string_view trimmed(std::string_view text);
std::string in_lower_case(std::string_view text);

/// Shows control characters and broken UTF-8 as escapes, so that text from a user's file cannot
/// steer a terminal or forge a line of a log.
std::string printable(std::string_view text);

}  // namespace lockstep
