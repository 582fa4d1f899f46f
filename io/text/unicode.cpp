#include "io/text/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

namespace lockstep::unicode {
namespace {

bool is_continuation(char byte) { return (byte & 0xc0) == 0x80; }

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

/// Orders and perhaps composes decomposed characters. utf8proc's own ordering is quadratic.
void flush(std::vector<utf8proc_int32_t>& codes, bool composes, std::string& text) {
  const auto is_mark = [](utf8proc_int32_t code) { return combining_class(code) != 0; };
  for (auto run = codes.begin(); run != codes.end();) {
    run = std::find_if(run, codes.end(), is_mark);
    const auto end = std::find_if_not(run, codes.end(), is_mark);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, combining_class);
    run = end;
  }
  if (composes && codes.size() > 1) {
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
  }
  for (const utf8proc_int32_t code : codes) append(text, code);
  codes.clear();
}

/// The bytes at the start of a broken sequence that could have begun a character; at least one.
std::size_t broken_length(std::string_view bytes) {
  for (std::size_t length = std::min<std::size_t>(3, bytes.size()); length > 1; --length) {
    const std::string completed = std::string(bytes.substr(0, length)) + "\x80\x80";
    if (first_of(completed).bytes.size() > length) return length;
  }
  return 1;
}

}  // namespace

Character last_of(std::string_view text) {
  std::size_t start = text.size() - 1;
  while (start > 0 && text.size() - start < 4 && is_continuation(text[start])) --start;
  const Character last = first_of(text.substr(start));
  if (start + last.bytes.size() == text.size()) return last;
  return {stray_byte, text.substr(text.size() - 1)};
}

void append(std::string& text, char32_t code) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), length);
}

std::string_view category(char32_t code) {
  return {utf8proc_category_string(static_cast<utf8proc_int32_t>(code)), 2};
}

std::string_view older_category(char32_t code) {
  // Within these ranges, all such characters are newer.
  static constexpr std::array<std::pair<char32_t, char32_t>, 40> newer{
      {{0x0061d, 0x0061d}, {0x007fd, 0x007fd}, {0x00890, 0x008e2}, {0x009fd, 0x009fe},
       {0x00a76, 0x00a76}, {0x00afa, 0x00aff}, {0x00b55, 0x00b55}, {0x00c04, 0x00c3c},
       {0x00c77, 0x00c77}, {0x00c84, 0x00c84}, {0x00d00, 0x00d00}, {0x00d3b, 0x00d3c},
       {0x00d81, 0x00d81}, {0x00eba, 0x00eba}, {0x00ece, 0x00ece}, {0x0180f, 0x01886},
       {0x01abf, 0x01ace}, {0x01b7d, 0x01b7e}, {0x01df6, 0x01dfb}, {0x02e43, 0x02e5d},
       {0x0a82c, 0x0a82c}, {0x0a8c5, 0x0a8c5}, {0x0a8ff, 0x0a8ff}, {0x0a9bd, 0x0a9bd},
       {0x10d24, 0x10f89}, {0x11070, 0x11074}, {0x110c2, 0x110cd}, {0x111cf, 0x111cf},
       {0x1123e, 0x11241}, {0x1133b, 0x1133b}, {0x11438, 0x1145e}, {0x11660, 0x1166c},
       {0x116b9, 0x116b9}, {0x1182f, 0x11fff}, {0x12ff1, 0x13455}, {0x16e97, 0x16f4f},
       {0x16fe2, 0x16fe4}, {0x1cf00, 0x1cf46}, {0x1e000, 0x1e4ef}, {0x1e944, 0x1e95f}}};
  if (code == 0x166d || code == 0x111c9) return "Po";
  if (code == 0x1734) return "Mn";
  const auto* range =
      std::ranges::lower_bound(newer, code, {}, &std::pair<char32_t, char32_t>::second);
  return range != newer.end() && range->first <= code ? "Cn" : category(code);
}

bool is_space(char32_t code) {
  if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
  return code == 0x85 || category(code)[0] == 'Z';
}

bool is_punctuation(char32_t code) {
  if (code >= 0x80) return older_category(code)[0] == 'P';
  return code > ' ' && code < 0x7f && (code == '_' || !is_word(code));
}

bool is_word(char32_t code) {
  if (code < 0x80) {
    return ((code | 0x20) >= 'a' && (code | 0x20) <= 'z') || (code >= '0' && code <= '9') ||
           code == '_';
  }
  const std::string_view kind = category(code);
  return kind[0] == 'L' || kind[0] == 'M' || kind == "Nd" || kind == "Nl" || kind == "Pc" ||
         code == 0x200c || code == 0x200d;
}

std::string normalised(std::string_view text, Form form) {
  const bool composes = form == Form::nfc || form == Form::nfkc;
  const bool is_lossy = form == Form::nfkc || form == Form::nfkd;
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_DECOMPOSE |
                                                      (is_lossy ? UTF8PROC_COMPAT : 0));
  std::string result;
  result.reserve(text.size());
  std::vector<utf8proc_int32_t> pending;
  while (!text.empty()) {
    const Character character = first_of(text);
    text.remove_prefix(character.bytes.size());
    // ASCII never combines with what precedes it.
    const bool ends_run = character.code < 0x80 || character.code == stray_byte;
    if (ends_run && !pending.empty()) flush(pending, composes, result);
    if (character.code == stray_byte || (ends_run && (text.empty() || (text[0] & 0x80) == 0))) {
      result += character.bytes[0];
      continue;
    }
    std::array<utf8proc_int32_t, 18> parts;  // The longest decomposition, of U+FDFA.
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(character.code),
                                               parts.data(), parts.size(), options, nullptr);
    pending.insert(pending.end(), parts.begin(), parts.begin() + count);
  }
  flush(pending, composes, result);
  return result;
}

std::string lowercase(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  for_each_character(text, [&](const Character& character) {
    const char32_t code = character.code;
    if (code < 0x80) {
      result += static_cast<char>(code >= 'A' && code <= 'Z' ? code | 0x20 : code);
    } else if (code == 0x130) {
      result += "i\u0307";  // The one letter that becomes two characters.
    } else if (code == stray_byte) {
      result += character.bytes;
    } else {
      append(result, utf8proc_tolower(static_cast<utf8proc_int32_t>(code)));
    }
  });
  return result;
}

std::string repaired(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const Character character = first_of(bytes);
    const bool is_broken = character.code == stray_byte;
    append(text, is_broken ? replacement : character.code);
    bytes.remove_prefix(is_broken ? broken_length(bytes) : character.bytes.size());
  }
  return text;
}

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = text.find(from); !from.empty() && at != std::string_view::npos;
       at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

}  // namespace lockstep::unicode
