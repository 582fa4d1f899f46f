#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "io/jinja/value.hpp"

namespace lockstep::jinja {

// Python's operations on strings. They look past each `plain_mark`, and keep it with its character.

bool is_same_text(std::string_view left, std::string_view right);
/// The place in `text` without its marks, in bytes. It takes linear time.
std::size_t find_text(std::string_view text, std::string_view wanted);
List characters_of(std::string_view text);
Index length_of(std::string_view text);
/// By places in characters, which must not be negative.
std::string_view substring(std::string_view text, Index begin, Index end);
std::string reversed(std::string_view text);

bool is_python_space(char32_t code);
/// Removes white space, or the given characters.
std::string_view strip(std::string_view text, bool left, bool right,
                       const std::optional<std::string>& characters = std::nullopt);
/// Cuts at the first `most` separators; at all of them if that is negative.
List split(std::string_view text, const std::string& separator, Index most);
List split_at_spaces(std::string_view text, Index most);
List split_lines(std::string_view text, bool keeps_ends);
std::string join(const List& items, const std::string& separator);
std::string replaced(std::string_view text, const std::string& from, const std::string& to,
                     Index most);
/// `alignment` is one of `<`, `>` and `^`, as in Python's formats.
std::string padded(std::string_view text, Index width, char alignment, std::string_view fill);
/// Markup stays as it is.
Value escaped_for_html(const Value& value);

}  // namespace lockstep::jinja
