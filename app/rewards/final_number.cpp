#include "app/rewards/final_number.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <vector>

#include "io/tokenizer/pattern.hpp"

namespace lockstep {
namespace {

using tokenizing::Pattern;

constexpr const char* decimal_expression =
    R"((?:(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|(?<![0-9A-Za-z.])\.[0-9]+))"
    R"((?:[eE][-+]?[0-9]{1,3}(?![0-9]))?)";

/// A hyphen after a word, a number or a bracket is no sign.
std::string number_expression() {
  return fmt::format(R"((?:(?<![0-9A-Za-z)}}\]%-])-(?:\\?[$€£¥])?)?)"
                     R"((?:\\[dt]?frac\{{-?{0}\}}\{{-?{0}\}}|{0}(?: ?/ ?{0})?))",
                     decimal_expression);
}

std::vector<std::string_view> matches_of(const Pattern& pattern, std::string_view text) {
  std::vector<std::string_view> matches;
  pattern.for_each_match(text, [&](std::size_t begin, std::size_t end) {
    matches.push_back(text.substr(begin, end - begin));
  });
  return matches;
}

/// Its digits without the zeros at either end, and a power of ten. Nothing is rounded.
std::string shared_spelling(std::string_view decimal) {
  const std::size_t end = std::min(decimal.find_first_of("eE"), decimal.size());
  long power = end == decimal.size() ? 0 : std::stol(std::string(decimal.substr(end + 1)));
  std::string digits;
  bool is_after_point = false;
  for (const char character : decimal.substr(0, end)) {
    is_after_point = is_after_point || character == '.';
    if (character == '.' || character == ',') continue;
    if (is_after_point) --power;
    if (character != '0' || !digits.empty()) digits += character;
  }
  for (; digits.ends_with('0'); ++power) digits.pop_back();
  return digits.empty() ? "0" : fmt::format("{}e{}", digits, power);
}

double nearest_double(std::string_view decimal) {
  const std::string spelling = shared_spelling(decimal);
  double value = NAN;
  std::from_chars(spelling.data(), spelling.data() + spelling.size(), value);
  return value;
}

/// Of a decimal or a fraction, with any signs.
std::optional<std::string> value_of_number(std::string_view number) {
  static const Pattern decimal = Pattern::regex(decimal_expression);
  const std::vector<std::string_view> parts = matches_of(decimal, number);
  auto signs = std::ranges::count(number, '-');
  for (const std::string_view part : parts) signs -= std::ranges::count(part, '-');
  std::string size = shared_spelling(parts.at(0));
  if (parts.size() > 1) {
    const double quotient = nearest_double(parts[0]) / nearest_double(parts[1]);
    if (!std::isfinite(quotient)) return std::nullopt;
    size = shared_spelling(fmt::format("{}", quotient));
  }
  return signs % 2 == 1 && size != "0" ? "-" + size : size;
}

/// As in `2^3`, `\sqrt{3}`, `10:03`, `1 000` or `12,5`, whose values are not their last digits'.
bool is_part_of_more(std::string_view before, std::string_view after) {
  static const Pattern joins_left = Pattern::regex(
      R"((?:[0-9][,.:'\x{a0}\x{2009}\x{202f} ]|[0-9], |[0-9)}] ?[-+*/×·÷] ?|(?:\^|[A-Za-z]_)[{(]?|\}\{)"
      R"(|(?:√|\\(?:sqrt|[dt]?frac|times|cdot|div|pm|log|ln|sin|cos|tan)) ?[{(]?)\z)");
  static const Pattern joins_right =
      Pattern::regex(R"(\A(?:\^(?!\{?\\circ)| ?(?:\\pi|\\sqrt|[π√])|-[ \t]*\z))");
  return joins_left.occurs_in(before) || joins_right.occurs_in(after);
}

/// Empty if there is no box.
std::string_view inside_last_box(std::string_view text) {
  constexpr std::string_view opening = "\\boxed{";
  const std::size_t start = text.rfind(opening);
  if (start == std::string_view::npos) return {};
  text.remove_prefix(start + opening.size());
  std::size_t end = 0;
  for (int depth = 1; end < text.size(); ++end) {
    if (text[end] == '{') ++depth;
    if (text[end] == '}' && --depth == 0) break;
  }
  return text.substr(0, end);
}

}  // namespace

std::optional<std::string> final_number_of(std::string_view text) {
  static const Pattern latex_comma = Pattern::regex(R"((?<=[0-9])(?:\{,\}|,\\!|\\,)(?=[0-9]))");
  static const Pattern minus = Pattern::regex("\u2212");
  static const Pattern number = Pattern::regex(number_expression());
  // A heading of Markdown has words on its line, and is not the last line.
  static const Pattern marked =
      Pattern::regex(R"(####[ \t]*\$?)" + number_expression() +
                     R"((?=\.?[ \t\r]*$|\.? (?:[(%]|\p{L}{2})[^\n]*\s*\z))");

  const std::string plain = minus.replace(latex_comma.replace(text, ","), "-");
  // Accountants write a negative number so.
  static const Pattern bracketed =
      Pattern::regex(R"(\A\s*\()" + number_expression() + R"(\)\s*\z)");
  if (bracketed.occurs_in(plain)) return std::nullopt;
  const std::vector<std::string_view> marks = matches_of(marked, plain);
  for (const std::string_view place : {marks.empty() ? std::string_view() : marks.back(),
                                       inside_last_box(plain), std::string_view(plain)}) {
    const std::vector<std::string_view> numbers = matches_of(number, place);
    if (numbers.empty()) continue;
    const std::string_view last = numbers.back();
    const auto start = static_cast<std::size_t>(last.data() - place.data());
    if (is_part_of_more(place.substr(0, start), place.substr(start + last.size()))) break;
    return value_of_number(last);
  }
  return std::nullopt;
}

}  // namespace lockstep
