#include "io/jinja/strings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "io/jinja/budget.hpp"
#include "io/text/unicode.hpp"
#include "model/core/errors.hpp"

namespace lockstep::jinja {
namespace {

bool is_python_space(char32_t code) {
  return unicode::is_space(code) || (code >= 0x1c && code <= 0x1f);
}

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
  while (count > 0) count -= text[length++] == plain_mark ? 0 : 1;
  const std::string_view taken = text.substr(0, length);
  text.remove_prefix(length);
  return taken;
}

class JsonWriter {
 public:
  explicit JsonWriter(std::optional<Index> indent) : indent_(indent) {}

  void write(const Value& value, Index depth) {
    Budget::spend(sizeof(Value));
    if (const List* items = value.list()) {
      write_each(*items, "[]", depth, [&](const Value& item) { write(item, depth + 1); });
    } else if (const Mapping* entries = value.mapping()) {
      write_each(*entries, "{}", depth, [&](const auto& entry) {
        quote(entry.first);
        text += ": ";
        write(entry.second, depth + 1);
      });
    } else if (value.string()) {
      quote(*value.string());
    } else if (value.integer() || value.boolean() || value.is_none()) {
      text += value.is_none() ? "null" : unicode::lowercase(to_text(value));
    } else {
      throw InputError(fmt::format("cannot write {} as JSON", type_of(value)));
    }
  }

  std::string text;

 private:
  template <class Items, class Write>
  void write_each(const Items& items, std::string_view brackets, Index depth,
                  const Write& write_one) {
    text += brackets[0];
    for (const auto& item : items) {
      if (&item != items.data()) text += indent_ ? "," : ", ";
      break_line(depth + 1);
      write_one(item);
    }
    if (!items.empty()) break_line(depth);
    text += brackets[1];
  }

  void break_line(Index depth) {
    if (!indent_) return;
    const Index spaces = depth * std::clamp<Index>(*indent_, 0, Index{1} << 32);
    Budget::spend(spaces);
    text.append("\n").append(spaces, ' ');
  }

  void quote(const std::string& bytes) {
    constexpr std::string_view special = "\"\\\b\f\n\r\t";
    Budget::spend(6 * bytes.size());
    text += '"';
    for (const char byte : bytes) {
      if (const std::size_t which = special.find(byte); which != std::string_view::npos) {
        text.append("\\").push_back("\"\\bfnrt"[which]);
      } else if (static_cast<unsigned char>(byte) < ' ') {
        text += fmt::format("\\u{:04x}", static_cast<int>(byte));
      } else {
        text += byte;
      }
    }
    text += '"';
  }

  std::optional<Index> indent_;
};

}  // namespace

std::size_t find_text(std::string_view unmarked_text, std::string_view wanted) {
  const void* found =
      memmem(unmarked_text.data(), unmarked_text.size(), wanted.data(), wanted.size());
  return found == nullptr ? std::string_view::npos
                          : static_cast<const char*>(found) - unmarked_text.data();
}

List characters_of(std::string_view text) {
  Budget::spend(text.size() * sizeof(Value));
  List characters;
  while (!text.empty()) characters.emplace_back(std::string(take_character(text)));
  return characters;
}

Index length_of(std::string_view text) {
  Budget::spend(text.size());
  Index length = 0;
  for (; !text.empty(); take_character(text)) ++length;
  return length;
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
  const std::string plain = unmarked(std::string(text));
  List parts;
  for (std::string_view rest = plain; std::ssize(parts) != most;) {
    const std::size_t at = find_text(rest, wanted);
    if (at == std::string_view::npos) break;
    parts.emplace_back(std::string(take_unmarked(text, at)));
    take_unmarked(text, wanted.size());
    rest.remove_prefix(at + wanted.size());
  }
  parts.emplace_back(std::string(text));
  return parts;
}

List split_at_spaces(std::string_view text) {
  List words;
  std::string word;
  while (!text.empty()) {
    const std::string_view character = take_character(text);
    const bool is_space = is_python_space(unicode::last_of(character).code);
    if (!is_space) word += character;
    if ((is_space || text.empty()) && !word.empty()) words.emplace_back(std::exchange(word, ""));
  }
  return words;
}

std::string join(const List& items, const std::string& separator) {
  std::string text;
  for (const Value& item : items) {
    Budget::spend(sizeof(Value) + separator.size());
    if (&item != items.data()) text += separator;
    text += to_text(item);
  }
  return text;
}

std::string in_case(std::string_view text, Case wanted) {
  std::string result = unicode::lowercase(text);
  if (wanted == Case::lower) return result;
  bool raises = true;
  for (char& byte : result) {
    if (byte == plain_mark) continue;
    if (raises && (byte & 0x80) != 0) throw InputError("capitals beyond ASCII are not supported");
    const bool is_letter = (byte >= 'a' && byte <= 'z') || (byte & 0x80) != 0;
    if (raises && is_letter) byte = static_cast<char>(byte - 'a' + 'A');
    raises = wanted == Case::upper || (wanted == Case::title && !is_letter);
  }
  return result;
}

std::string to_json(const Value& value, std::optional<Index> indent) {
  JsonWriter writer(indent);
  writer.write(value, 0);
  return std::move(writer.text);
}

}  // namespace lockstep::jinja
