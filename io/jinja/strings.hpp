#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "io/jinja/value.hpp"

namespace lockstep::jinja {

// Python's operations on strings. They look past each `plain_mark`, and keep it with its character.

/// In linear time.
std::size_t find_text(std::string_view unmarked_text, std::string_view wanted);
List characters_of(std::string_view text);
Index length_of(std::string_view text);

/// Removes white space, or the given characters.
std::string_view strip(std::string_view text, bool left, bool right,
                       const std::optional<std::string>& characters = std::nullopt);
/// Cuts at the first `most` separators; at all of them if that is negative.
List split(std::string_view text, const std::string& separator, Index most);
List split_at_spaces(std::string_view text);
std::string join(const List& items, const std::string& separator);

enum class Case { lower, upper, capitalized, title };
/// Only ASCII may be raised, since Python's rules for the rest need tables of their own.
std::string in_case(std::string_view text, Case wanted);

/// As `json.dumps` with `ensure_ascii=False` writes it.
std::string to_json(const Value& value, std::optional<Index> indent);

}  // namespace lockstep::jinja
