#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "io/jinja/budget.hpp"
#include "io/jinja/call.hpp"
#include "io/jinja/formatting.hpp"
#include "io/jinja/letter_case.hpp"
#include "io/jinja/operators.hpp"
#include "io/jinja/printing.hpp"
#include "io/jinja/strings.hpp"
#include "io/text/unicode.hpp"
#include "model/core/errors.hpp"

namespace lockstep::jinja {
namespace {

Value as_string(const Value& subject) { return subject.string() ? subject : to_text(subject); }

Value by_string_method(const Value& subject, const Call& call) {
  Call method = call;
  if (call.name == "trim") method.name = "strip";
  if (call.name == "center" && !call.has(0)) method.positional = List(1, 80);
  return call_method(as_string(subject), std::move(method));
}

/// Unlike Python's `title`, the filter starts a word only after a space, a dash or a bracket.
Value with_capital_words(const Value& subject, const Call& call) {
  const std::string whole = to_text(subject);
  std::string result;
  for (std::string_view text = whole; !text.empty();) {
    const std::size_t last = std::min(text.find_first_of("- \t\n\r({[<"), text.size() - 1);
    result += in_case(text.substr(0, last + 1), Case::capitalized, call.follows_first_release);
    text.remove_prefix(last + 1);
  }
  return result;
}

/// An indent is a text, or a number of spaces.
std::string indent_of(const Call& call, std::size_t i) {
  return call[i].string() ? call.text(i) : padded("", call.number_or(i, 4), '<', " ");
}

Value indented(const Value& subject, const Call& call) {
  if (!subject.string()) call.refuse("filter", type_of(subject));
  const std::string indent = indent_of(call, 0);
  const List lines = split_lines(*subject.string() + '\n', false);
  std::string text;
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data();
    Budget::spend(indent.size());
    if (!is_first) text += '\n';
    if (is_first ? is_true(call[1]) : is_true(line) || is_true(call[2])) text += indent;
    text += *line.string();
  }
  return {std::move(text), subject.subtype()};
}

Value truncated(const Value& subject, const Call& call) {
  const Value length = call.number_or(0, 255);
  const Value end = call.optional_text(2).value_or("...");
  if (std::is_lteq(
          order_of(size_of(subject), apply_operator(Operator::add, length, call.number_or(3, 5)))))
    return subject;
  Value start =
      slice_of(subject, 0, apply_operator(Operator::subtract, length, size_of(end)), nullptr);
  if (!is_true(call[1])) start = element_of(call_method(start, {"rsplit", {" ", 1}}), 0);
  return apply_operator(Operator::add, start, end);
}

Value word_count(const Value& subject, const Call& /*call*/) {
  Index words = 0;
  bool is_in_word = false;
  unicode::for_each_character(unmarked(to_text(subject)), [&](const unicode::Character& each) {
    const bool was_in_word = std::exchange(is_in_word, unicode::is_word(each.code));
    if (is_in_word && !was_in_word) ++words;
  });
  return words;
}

Value as_json(const Value& subject, const Call& call) {
  JsonStyle style{.ensures_ascii = is_true(call[0]), .sorts_keys = is_true(call[3])};
  if (call.has(1)) {
    style.indent = indent_of(call, 1);
    style.after_item = ",";
  }
  if (call.has(2)) {
    const Call separators{call.name, *items_of(call[2]).list()};
    style.after_item = separators.text(0);
    style.after_key = separators.text(1);
  }
  return to_json(subject, style);
}

Value or_default(const Value& subject, const Call& call) {
  if (is_true(call[1]) ? is_true(subject) : !subject.is_undefined()) return subject;
  return call.positional.empty() ? Value("") : call[0];
}

/// The number that all of a string spells, as Python reads it.
template <class Number, class... Base>
std::optional<Number> spelled_number(const Value& subject, Base... base) {
  if (!subject.string()) return std::nullopt;
  std::string text = unmarked(std::string(strip(to_text(subject), true, true)));
  if (text.starts_with('+')) text.erase(0, 1);
  if (!text.starts_with('_') && !text.ends_with('_')) std::erase(text, '_');
  Number number{};
  const auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), number, base...);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number)
                                                                  : std::nullopt;
}

std::optional<double> read_as_real(const Value& subject, const Call& call) {
  if (subject.is_undefined()) call.refuse("filter", type_of(subject));
  return subject.string() ? spelled_number<double>(subject) : real_in(subject);
}

Value as_real(const Value& subject, const Call& call) {
  if (const std::optional<double> number = read_as_real(subject, call)) return number.value();
  return call.positional.empty() ? Value(0.0) : call[0];
}

Value as_integer(const Value& subject, const Call& call) {
  const int base = static_cast<int>(std::clamp<Index>(call.number_or(1, 10), 2, 36));
  if (const auto number =
          subject.string() ? spelled_number<Index>(subject, base) : integer_in(subject))
    return number.value();
  const double number = read_as_real(subject, call).value_or(NAN);
  if (!std::isfinite(number))
    return call.has(0) || call.positional.size() == 1 ? call[0] : Value(0);
  if (std::abs(number) >= 0x1p63) throw InputError("integers beyond 64 bits are not supported");
  return static_cast<Index>(number);
}

Value rounded(const Value& subject, const Call& call) {
  const Index digits = call.number_or(0, 0);
  const std::string method = call.optional_text(1).value_or("common");
  if (!real_in(subject) || digits < -18 || digits > 100) call.refuse("filter", type_of(subject));
  const double number = real_in(subject).value();
  const double scale = std::pow(10.0, static_cast<double>(digits));
  // Adding zero turns -0.0 into 0.0, as Python's way through an integer does.
  if (method == "ceil") return std::ceil(number * scale) / scale + 0.0;
  if (method == "floor") return std::floor(number * scale) / scale + 0.0;
  if (method != "common") call.refuse("filter", type_of(subject));
  if (digits >= 0) {
    // Decimal digits round by the number's exact value.
    return subject.real() ? as_real(fmt::format("{:.{}f}", number, digits), call)
                          : as_integer(subject, {call.name});
  }
  const double unit = std::pow(10.0, static_cast<double>(-digits));
  const Value result = std::nearbyint(number / unit) * unit;
  return subject.real() ? result : as_integer(result, {call.name});
}

Value absolute(const Value& subject, const Call& call) {
  if (subject.real()) return std::abs(*subject.real());
  if (!integer_in(subject)) call.refuse("filter", type_of(subject));
  return apply_operator(Operator::multiply, subject, integer_in(subject) < 0 ? -1 : 1);
}

const Builtins& value_filters() {
  using Subject = const Value&;
  static const Builtin length{
      {}, [](Subject subject, const Call&) -> Value { return size_of(subject); }};
  static const Builtin escape{
      {}, [](Subject subject, const Call&) { return escaped_for_html(subject); }};
  static const Builtins table{
      {"trim", {{"chars"}, by_string_method}},
      {"lower", {{}, by_string_method}},
      {"upper", {{}, by_string_method}},
      {"capitalize", {{}, by_string_method}},
      {"center", {{"width"}, by_string_method}},
      {"title", {{}, with_capital_words}},
      {"indent", {{"width", "first", "blank"}, indented}},
      {"truncate", {{"length", "killwords", "end", "leeway"}, truncated}},
      {"wordcount", {{}, word_count}},
      {"tojson", {{"ensure_ascii", "indent", "separators", "sort_keys"}, as_json}},
      {"default", {{"default_value", "boolean"}, or_default}},
      {"d", {{"default_value", "boolean"}, or_default}},
      {"int", {{"default", "base"}, as_integer}},
      {"float", {{"default"}, as_real}},
      {"round", {{"precision", "method"}, rounded}},
      {"abs", {{}, absolute}},
      {"length", length},
      {"count", length},
      {"escape", escape},
      {"e", escape},
      {"string", {{}, [](Subject subject, const Call&) { return as_string(subject); }}},
      {"safe",
       {{}, [](Subject subject, const Call&) { return as_string(subject).as(Subtype::markup); }}},
      {"replace",
       {{"old", "new", "count"},
        [](Subject subject, const Call& call) -> Value {
          return replaced(to_text(subject), to_text(call[0]), to_text(call[1]),
                          call.number_or(2, -1));
        }}},
      {"format", {{"*"}, [](Subject subject, const Call& call) -> Value {
                    return formatted_with_percent(as_string(subject),
                                                  call.named.empty()
                                                      ? Value(call.positional, Subtype::tuple)
                                                      : Value(call.named));
                  }}}};
  return table;
}

}  // namespace

Value apply_filter(const Value& subject, Call call) {
  std::optional<Value> result = run_builtin(value_filters(), subject, call);
  if (!result) result = run_builtin(list_filters(), subject, call);
  if (!result) call.refuse("filter", type_of(subject));
  return std::move(result.value());
}

}  // namespace lockstep::jinja
