#include "io/jinja/strings.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <set>

#include "io/jinja/budget.hpp"
#include "io/jinja/printing.hpp"
#include "io/text/unicode.hpp"
#include "model/core/errors.hpp"

namespace lockstep::jinja {
namespace {

bool has_marks(std::string_view text) { return text.find(plain_mark) != std::string_view::npos; }

/// Removes and returns the first character, with its mark.
std::string_view take_character(std::string_view& text) {
  const std::size_t mark = text.size() > 1 && text.starts_with(plain_mark) ? 1 : 0;
  const std::string_view taken =
      text.substr(0, mark + unicode::first_of(text.substr(mark)).bytes.size());
  text.remove_prefix(taken.size());
  return taken;
}

/// Removes and returns what holds the first `count` bytes that are no marks.
std::string_view take_unmarked(std::string_view& text, std::size_t count) {
  std::size_t length = 0;
  while (count > 0) {
    const std::string_view stretch = text.substr(length, count);
    length += count;
    count = has_marks(stretch) ? std::ranges::count(stretch, plain_mark) : 0;
  }
  const std::string_view taken = text.substr(0, length);
  text.remove_prefix(length);
  return taken;
}

std::size_t find_bytes(std::string_view text, std::string_view wanted) {
  const void* found = memmem(text.data(), text.size(), wanted.data(), wanted.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

bool ends_line(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 ||
         code == 0x2028 || code == 0x2029;
}

}  // namespace

bool is_same_text(std::string_view left, std::string_view right) {
  if (left == right) return true;
  for (;; left.remove_prefix(1), right.remove_prefix(1)) {
    while (left.starts_with(plain_mark)) left.remove_prefix(1);
    while (right.starts_with(plain_mark)) right.remove_prefix(1);
    if (left.empty() || right.empty()) return left.empty() && right.empty();
    if (left.front() != right.front()) return false;
  }
}

std::size_t find_text(std::string_view text, std::string_view wanted) {
  Budget::spend(text.size() + wanted.size());
  if (!has_marks(text) && !has_marks(wanted)) return find_bytes(text, wanted);
  return find_bytes(unmarked(std::string(text)), unmarked(std::string(wanted)));
}

List characters_of(std::string_view text) {
  Budget::spend(text.size() * sizeof(Value));
  List characters;
  while (!text.empty()) characters.emplace_back(std::string(take_character(text)));
  return characters;
}

Index length_of(std::string_view text) {
  Budget::spend(text.size());
  return std::ranges::count_if(
      text, [](char byte) { return (byte & 0xc0) != 0x80 && byte != plain_mark; });
}

std::string_view substring(std::string_view text, Index begin, Index end) {
  Budget::spend(text.size());
  for (Index i = 0; i < begin && !text.empty(); ++i) take_character(text);
  std::string_view rest = text;
  for (Index i = begin; i < end && !rest.empty(); ++i) take_character(rest);
  return text.substr(0, text.size() - rest.size());
}

std::string reversed(std::string_view text) {
  Budget::spend(text.size());
  std::string result(text);
  while (!text.empty()) {
    const std::string_view character = take_character(text);
    character.copy(result.data() + text.size(), character.size());
  }
  return result;
}

bool is_python_space(char32_t code) {
  return unicode::is_space(code) || (code >= 0x1c && code <= 0x1f);
}

std::string_view strip(std::string_view text, bool left, bool right,
                       const std::optional<std::string>& characters) {
  std::set<char32_t> codes;
  unicode::for_each_character(unmarked(characters.value_or("")),
                              [&](const unicode::Character& each) { codes.insert(each.code); });
  const auto is_removed = [&](std::string_view character) {
    const char32_t code = unicode::last_of(character).code;
    return characters ? codes.contains(code) : is_python_space(code);
  };
  for (std::string_view rest = text; left && !rest.empty() && is_removed(take_character(rest));) {
    text = rest;
  }
  while (right && !text.empty() && is_removed(text)) {
    text.remove_suffix(unicode::last_of(text).bytes.size());
    if (text.ends_with(plain_mark)) text.remove_suffix(1);
  }
  return text;
}

List split(std::string_view text, const std::string& separator, Index most) {
  const std::string wanted = unmarked(separator);
  if (wanted.empty()) throw InputError("an empty separator is not supported");
  Budget::spend(text.size() + wanted.size());
  const std::string plain = has_marks(text) ? unmarked(std::string(text)) : "";
  List parts;
  for (std::string_view rest = plain.empty() ? text : plain; std::ssize(parts) != most;) {
    const std::size_t at = find_bytes(rest, wanted);
    if (at == std::string_view::npos) break;
    parts.emplace_back(std::string(take_unmarked(text, at)));
    take_unmarked(text, wanted.size());
    rest.remove_prefix(at + wanted.size());
  }
  parts.emplace_back(std::string(text));
  return parts;
}

List split_at_spaces(std::string_view text, Index most) {
  List words;
  while (!(text = strip(text, true, false)).empty()) {
    std::size_t length = std::ssize(words) == most ? text.size() : 0;
    for (std::string_view rest = text.substr(length);
         !rest.empty() && !is_python_space(unicode::last_of(take_character(rest)).code);) {
      length = text.size() - rest.size();
    }
    words.emplace_back(std::string(text.substr(0, length)));
    text.remove_prefix(length);
  }
  return words;
}

List split_lines(std::string_view text, bool keeps_ends) {
  List lines;
  std::string line;
  while (!text.empty()) {
    const std::string_view character = take_character(text);
    const char32_t code = unicode::last_of(character).code;
    if (!ends_line(code) || keeps_ends) line += character;
    std::string_view rest = text;
    if (code == '\r' && !rest.empty() && take_character(rest).back() == '\n') continue;
    if (ends_line(code) || text.empty()) lines.emplace_back(std::exchange(line, ""));
  }
  return lines;
}

std::string join(const List& items, const std::string& separator) {
  std::string text;
  for (const Value& item : items) {
    Budget::spend(sizeof(Value) + separator.size());
    if (&item != items.data()) text += separator;
    append_text(text, item);
  }
  return text;
}

std::string replaced(std::string_view text, const std::string& from, const std::string& to,
                     Index most) {
  if (!from.empty()) return join(split(text, from, most), to);
  std::string result;
  for (; most != 0; most -= most > 0 ? 1 : 0) {
    Budget::spend(to.size() + 1);
    result += to;
    if (text.empty()) break;
    result += take_character(text);
  }
  return result.append(text);
}

std::string padded(std::string_view text, Index width, char alignment, std::string_view fill) {
  const Index missing = std::max<Index>(std::max<Index>(width, 0) - length_of(text), 0);
  const Index before = alignment == '<' ? 0 : alignment == '>' ? missing : missing / 2;
  Budget::spend_each(missing, fill.size() + 1);
  std::string result;
  for (Index i = 0; i <= missing; ++i) {
    if (i == before) result += text;
    if (i < missing) result += fill;
  }
  return result;
}

Value escaped_for_html(const Value& value) {
  if (value.subtype() == Subtype::markup) return value;
  constexpr std::array entities{"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  std::string result;
  for (const char byte : to_text(value)) {
    const std::size_t which = std::string_view("&<>'\"").find(byte);
    result += which < entities.size() ? entities.at(which) : std::string_view(&byte, 1);
  }
  return {std::move(result), Subtype::markup};
}

}  // namespace lockstep::jinja
