#include "io/jinja/letter_case.hpp"

#include <fmt/core.h>
#include <utf8proc.h>

#include <array>

#include "io/jinja/budget.hpp"
#include "io/text/unicode.hpp"
#include "model/core/errors.hpp"

namespace lockstep::jinja {
namespace {

bool is_cased(char32_t code) {
  const std::string_view category = unicode::category(code);
  return category == "Ll" || category == "Lu" || category == "Lt";
}

void append_capital(std::string& text, const unicode::Character& letter, Case wanted) {
  const auto code = static_cast<utf8proc_int32_t>(letter.code);
  std::array<utf8proc_int32_t, 4> folded{};
  if (letter.code == U'\u00df') {
    text += wanted == Case::upper ? "SS" : "Ss";
  } else if (unicode::category(letter.code) != "Lu" &&
             utf8proc_decompose_char(code, folded.data(), folded.size(), UTF8PROC_CASEFOLD,
                                     nullptr) > 1) {
    throw InputError(fmt::format("the capital of '{}' is not supported", letter.bytes));
  } else {
    unicode::append(text, wanted == Case::upper ? utf8proc_toupper(code) : utf8proc_totitle(code));
  }
}

}  // namespace

std::string in_case(std::string_view text, Case wanted, bool follows_first_release) {
  Budget::spend(text.size());
  std::string result;
  for (bool follows_letter = false, is_first = true; !text.empty();) {
    const unicode::Character character = unicode::first_of(text);
    text.remove_prefix(character.bytes.size());
    if (character.code == unicode::stray_byte) {
      result += character.bytes;
      continue;
    }
    if (wanted == Case::upper || (wanted == Case::capitalized && is_first) ||
        (wanted == Case::title && !follows_letter)) {
      append_capital(result, character, wanted);
    } else if (character.code == U'\u03a3' && follows_letter && !follows_first_release &&
               (text.empty() || !is_cased(unicode::first_of(text).code))) {
      result += "\u03c2";
    } else {
      result += unicode::lowercase(character.bytes);
    }
    follows_letter = is_cased(character.code) || (follows_first_release && character.code >= 0x80);
    is_first = false;
  }
  return result;
}

bool is_in_case(std::string_view text, Case wanted) {
  Budget::spend(text.size());
  bool has_letter = false;
  bool has_other = false;
  unicode::for_each_character(text, [&](const unicode::Character& each) {
    if (!is_cased(each.code)) return;
    (unicode::category(each.code) == (wanted == Case::lower ? "Ll" : "Lu") ? has_letter
                                                                           : has_other) = true;
  });
  return has_letter && !has_other;
}

}  // namespace lockstep::jinja
