#include "io/jinja/formatting.hpp"

#include <fmt/core.h>

#include <array>
#include <clocale>
#include <cmath>
#include <ctime>

#include "io/jinja/budget.hpp"
#include "io/jinja/printing.hpp"
#include "io/jinja/strings.hpp"
#include "io/text/unicode.hpp"
#include "model/core/errors.hpp"

namespace lockstep::jinja {
namespace {

struct FieldFormat {
  std::string_view fill = " ";
  char alignment = 0;  ///< `=` pads between the sign and the digits.
  std::string_view sign = {};
  Index width = 0;
  bool groups_thousands = false;
  std::optional<Index> precision = {};
  char type = 0;
};

/// Reads a format from left to right.
class FormatReader {
 public:
  explicit FormatReader(std::string_view format) : rest(format), whole_(format) {
    Budget::spend(format.size());
  }

  [[noreturn]] void refuse() const {
    throw InputError(fmt::format("the format '{:.100}' is not supported with these arguments",
                                 unmarked(std::string(whole_))));
  }

  /// Takes the next character if it is one of these.
  char accept(std::string_view characters) {
    return !rest.empty() && characters.find(rest.front()) != std::string_view::npos ? take(1)[0]
                                                                                    : '\0';
  }

  std::string_view take(std::size_t count) {
    const std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(taken.size());
    return taken;
  }

  std::string_view take_until(std::string_view characters) {
    return take(rest.find_first_of(characters));
  }

  std::optional<Index> number() {
    const std::string_view digits = take(rest.find_first_not_of("0123456789"));
    if (digits.size() > 4) refuse();
    return digits.empty() ? std::nullopt : std::optional<Index>(std::stoi(std::string(digits)));
  }

  void read_sizes(FieldFormat& field) {
    field.width = number().value_or(0);
    field.groups_thousands = accept(",");
    if (accept(".")) field.precision = number().value_or(0);
  }

  std::string_view rest;

 private:
  std::string_view whole_;
};

std::string unsigned_digits(const Value& number, const FieldFormat& field,
                            const FormatReader& reader) {
  const char type = field.type;
  if (type == 'd' || type == 'x' || type == 'X') {
    if (!integer_in(number) || field.precision) reader.refuse();
    const Index value = integer_in(number).value();
    const std::uint64_t size = value < 0 ? 0 - static_cast<std::uint64_t>(value) : value;
    return fmt::format(fmt::runtime(fmt::format("{{:{}}}", type)), size);
  }
  const double size = std::abs(real_in(number).value());
  const Index precision = field.precision.value_or(6);
  if (type == '%') return fmt::format("{:.{}f}%", size * 100, precision);
  if (type == 'f' || type == 'e' || type == 'g')
    return fmt::format(fmt::runtime(fmt::format("{{:.{}{}}}", precision, type)), size);
  if (type != 0 || field.precision) reader.refuse();
  return to_text(size);
}

std::string formatted_field(const Value& value, FieldFormat field, const FormatReader& reader) {
  if (field.type == 's' || !real_in(value)) {
    if (field.type != 's' && field.type != 0) reader.refuse();
    const std::string text = to_text(value);
    return padded(substring(text, 0, field.precision.value_or(std::ssize(text))), field.width,
                  field.alignment == 0 ? '<' : field.alignment, field.fill);
  }
  if (field.type == 0 && !value.real()) field.type = 'd';
  std::string digits = unsigned_digits(value, field, reader);
  if (field.groups_thousands) {
    if (field.alignment == '=') reader.refuse();
    for (std::size_t at = std::min(digits.find_first_not_of("0123456789"), digits.size()); at > 3;)
      digits.insert(at -= 3, ",");
  }
  const std::string sign(std::signbit(real_in(value).value()) ? "-" : field.sign);
  if (field.alignment == '=')
    return sign + padded(digits, field.width - std::ssize(sign), '>', field.fill);
  return padded(sign + digits, field.width, field.alignment == 0 ? '>' : field.alignment,
                field.fill);
}

/// What follows `%` and perhaps a name.
std::string percent_field(FormatReader& reader, Value value) {
  FieldFormat field{.alignment = '>'};
  while (const char flag = reader.accept("-0+ ")) {
    if (flag == '-') field.alignment = '<';
    if (flag == '0' && field.alignment != '<') field.alignment = '=';
    if (flag == '+' || (flag == ' ' && field.sign.empty())) field.sign = flag == '+' ? "+" : " ";
  }
  reader.read_sizes(field);
  field.type = reader.accept("srdixXfeg");
  if (field.type == 0) reader.refuse();
  if (field.type == 'r') value = to_literal(value);
  if (field.type == 'r' || field.type == 'i') field.type = field.type == 'r' ? 's' : 'd';
  if (field.type == 'd' && value.real() && std::abs(*value.real()) < 0x1p63)
    value = static_cast<Index>(*value.real());
  if (field.alignment == '=' && field.type != 's') field.fill = "0";
  if (field.alignment == '=' && field.type == 's') field.alignment = '>';
  return formatted_field(value, field, reader);
}

/// What follows a field's name, up to its closing brace.
std::string braced_field(FormatReader& reader, Value value) {
  if (reader.accept("!")) {
    const char conversion = reader.accept("rs");
    if (conversion == 0) reader.refuse();
    value = conversion == 'r' ? to_literal(value) : to_text(value);
  }
  if (reader.accept("}")) return to_text(value);
  if (!reader.accept(":") || reader.rest.empty()) reader.refuse();
  if (reader.accept("}")) return to_text(value);
  FieldFormat field;
  const std::size_t first = unicode::first_of(reader.rest).bytes.size();
  const bool has_fill = reader.rest.substr(first, 1).find_first_of("<>^") == 0;
  if (has_fill) field.fill = reader.take(first);
  field.alignment = reader.accept("<>^");
  if (const char sign = reader.accept("+ ")) field.sign = sign == '+' ? "+" : " ";
  if (reader.accept("0")) {
    if (!has_fill) field.fill = "0";
    if (field.alignment == 0 && real_in(value)) field.alignment = '=';
  }
  reader.read_sizes(field);
  field.type = reader.accept("sdxXfeg%");
  if (!reader.accept("}")) reader.refuse();
  return formatted_field(value, field, reader);
}

}  // namespace

std::string formatted_with_percent(const Value& format, const Value& arguments) {
  FormatReader reader(*format.string());
  if (format.subtype() == Subtype::markup) reader.refuse();
  const List values =
      arguments.subtype() == Subtype::tuple ? *arguments.list() : List(1, arguments);
  std::size_t used = 0;
  std::string text;
  for (text += reader.take_until("%"); reader.accept("%"); text += reader.take_until("%")) {
    if (reader.accept("%")) {
      text += '%';
    } else if (reader.accept("(")) {
      const Value name = std::string(reader.take_until(")"));
      const Value* value = arguments.mapping() ? find_entry(*arguments.mapping(), name) : nullptr;
      if (value == nullptr || !reader.accept(")")) reader.refuse();
      text += percent_field(reader, *value);
    } else {
      if (used == values.size()) reader.refuse();
      text += percent_field(reader, values[used++]);
    }
  }
  if (used < values.size() && !arguments.mapping()) reader.refuse();
  return text;
}

std::string formatted_with_braces(std::string_view format, const List& positional,
                                  const Mapping& named) {
  FormatReader reader(format);
  std::string text;
  for (Index next = 0; text += reader.take_until("{}"), !reader.rest.empty();) {
    const std::string_view brace = reader.take(1);
    if (reader.accept(brace)) {
      text += brace;
      continue;
    }
    if (brace == "}") reader.refuse();
    const std::optional<Index> number = reader.number();
    const std::string name(reader.take_until("!:}"));
    const Value* value = find_entry(named, name);
    if (name.empty()) {
      const Index index = number ? number.value() : next++;
      if (index < std::ssize(positional)) value = &positional[index];
    }
    if (value == nullptr) reader.refuse();
    text += braced_field(reader, *value);
  }
  return text;
}

std::string formatted_date(std::string_view format, std::chrono::year_month_day day) {
  static auto* const c_locale = newlocale(LC_ALL_MASK, "C", nullptr);
  const std::time_t midnight =
      std::chrono::sys_seconds(std::chrono::sys_days(day)).time_since_epoch().count();
  std::tm time{};
  gmtime_r(&midnight, &time);
  FormatReader reader(format);
  std::string text;
  for (text += reader.take_until("%"); reader.accept("%"); text += reader.take_until("%")) {
    std::string directive = "%";
    if (const char flag = reader.accept("-_0^")) directive += flag;
    // Python's `now` has no time zone, and writes nothing for it.
    if (reader.accept("zZ")) continue;
    if (reader.accept("f")) {
      text += "000000";
      continue;
    }
    directive += reader.accept("aAbBcCdDeFgGhHIjklmMnpPrRStTuUVwWxXyY%");
    if (directive.back() == 0) reader.refuse();
    std::array<char, 64> field{};
    Budget::spend(field.size());
    text.append(field.data(),
                strftime_l(field.data(), field.size(), directive.c_str(), &time, c_locale));
  }
  return text;
}

}  // namespace lockstep::jinja
