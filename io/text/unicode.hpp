#pragma once

#include <string>
#include <string_view>

#include "io/text/text.hpp"

namespace lockstep::unicode {

inline constexpr char32_t replacement = 0xfffd;

/// One character of a text. A byte that is not UTF-8, such as `plain_mark`, counts as one too.
struct Character {
  char32_t code;
  std::string_view bytes;
};
inline constexpr char32_t stray_byte = 0x110000;

inline Character first_of(std::string_view text) {
  char32_t code = static_cast<unsigned char>(text.front());
  const std::size_t length = code < 0x80 ? 1 : first_character(text, code);
  return length > 0 ? Character{code, text.substr(0, length)}
                    : Character{stray_byte, text.substr(0, 1)};
}
Character last_of(std::string_view text);

template <class Visit>
void for_each_character(std::string_view text, const Visit& visit) {
  while (!text.empty()) {
    const Character character = first_of(text);
    text.remove_prefix(character.bytes.size());
    visit(character);
  }
}

/// Without the characters at either end for which `is_removed` holds.
template <class Test>
std::string_view trimmed(std::string_view text, bool left, bool right, const Test& is_removed) {
  while (left && !text.empty() && is_removed(first_of(text).code)) {
    text.remove_prefix(first_of(text).bytes.size());
  }
  while (right && !text.empty() && is_removed(last_of(text).code)) {
    text.remove_suffix(last_of(text).bytes.size());
  }
  return text;
}

void append(std::string& text, char32_t code);

/// The general category, such as "Lu".
std::string_view category(char32_t code);
/// The same for punctuation, format characters and non-spacing marks, but only those of Unicode 8,
/// at which the tables for them in Hugging Face tokenizers stand.
std::string_view older_category(char32_t code);
/// The property White_Space.
bool is_space(char32_t code);
/// Unicode 8's punctuation, and ASCII's symbols.
bool is_punctuation(char32_t code);
/// What `\w` matches.
bool is_word(char32_t code);

enum class Form { nfc, nfd, nfkc, nfkd };
/// Stray bytes stay where they are. Takes n log n time, however many marks follow each other.
std::string normalised(std::string_view text, Form form);
std::string lowercase(std::string_view text);

/// With one U+FFFD for each broken sequence, as in Python and Rust.
std::string repaired(std::string_view bytes);

std::string replaced(std::string_view text, std::string_view from, std::string_view to);

}  // namespace lockstep::unicode
