#include "app/options/value_types.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "app/options/duration.hpp"
#include "io/text/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

double parse_real(const TypedValue& typed, Range range) {
  // Updates are computed in fp32, so that is where a value must be finite and not vanish.
  const double value = parse_number<double>(typed.text()).value_or(NAN);
  const auto narrow = static_cast<float>(value);
  const bool usable = std::isfinite(narrow) && value >= 0;
  if (range == Range::positive && !(usable && narrow > 0)) typed.reject("a number above 0");
  if (range == Range::fraction && !(usable && value < 1))
    typed.reject("a number from 0 to under 1");
  if (!usable) typed.reject("a number of at least 0");
  return value;
}

Index parse_size(const TypedValue& typed) {
  const std::string text = in_lower_case(typed.text());
  const std::size_t unit_at = std::min(text.find_first_not_of("0123456789."), text.size());
  const std::string unit = text.substr(unit_at);
  double bytes = parse_number<double>(text.substr(0, unit_at)).value_or(0);
  // A bare number is refused: it means bytes to some programs, and mebibytes to Slurm.
  for (const std::string prefix : {"", "k", "m", "g", "t"}) {
    const bool matches =
        unit == prefix + "b" || (!prefix.empty() && (unit == prefix || unit == prefix + "ib"));
    if (matches && bytes >= 1 && bytes < 0x1p60) return static_cast<Index>(bytes);
    bytes *= 1024;
  }
  typed.reject("a size with a unit, such as 512M or 40G, above 0");
}

}  // namespace

const std::vector<std::string>& TypedValue::texts() const {
  if (std::ranges::any_of(words, &std::string::empty)) reject("a value");
  return words;
}

void TypedValue::reject(const std::string& expected) const {
  throw InputError(
      fmt::format("{}: expected {}, found '{}'", origin, expected, fmt::join(words, " ")));
}

std::string text_as_yaml(const std::string& text) {
  if (text.empty()) return "";
  YAML::Emitter yaml;
  yaml << YAML::DoubleQuoted << text;
  return yaml.c_str();
}

std::string list_as_yaml(const std::vector<std::string>& texts) {
  std::string yaml;
  for (const std::string& text : texts) yaml += "\n  - " + text_as_yaml(text);
  return yaml;
}

namespace value_types {

ValueType<Index> whole(Index lowest, Index highest, std::string placeholder) {
  const auto parse = [=](const TypedValue& typed) {
    const std::optional<Index> value = parse_number<Index>(typed.text());
    if (value && *value >= lowest && *value <= highest) return *value;
    typed.reject(fmt::format("a whole number from {} to {}", lowest, highest));
  };
  return {std::move(placeholder), parse, [](Index value) { return std::to_string(value); }};
}

ValueType<double> real(Range range) { return real(range, 0, INFINITY, ""); }

ValueType<double> real(Range range, double lowest, double highest, std::string expected) {
  auto parse = [=, expected = std::move(expected)](const TypedValue& typed) {
    const double value = parse_real(typed, range);
    if (value < lowest || value > highest) typed.reject(expected);
    return value;
  };
  return {"X", std::move(parse), [](double value) { return fmt::format("{}", value); }};
}

ValueType<bool> boolean() {
  ValueType<bool> type = choice<bool>({{"true", true}, {"false", false}});
  type.placeholder = "BOOL";
  return type;
}

ValueType<bool> on_switch() {
  ValueType<bool> type = boolean();
  type.placeholder.clear();
  return type;
}

ValueType<std::string> text(std::string placeholder) {
  return {std::move(placeholder), &TypedValue::text, text_as_yaml};
}

ValueType<std::vector<std::string>> texts(std::string placeholder) {
  return {std::move(placeholder), &TypedValue::texts, list_as_yaml};
}

ValueType<Index> byte_size() { return {"SIZE", parse_size}; }

ValueType<std::chrono::duration<double>> time_span() {
  return {"DURATION", [](const TypedValue& typed) {
            if (const std::optional<double> seconds = parse_duration(in_lower_case(typed.text())))
              return std::chrono::duration<double>(*seconds);
            typed.reject("a duration with a unit, such as 90s, 3h50m or 03:50:00");
          }};
}

ValueType<std::size_t> position_among(std::vector<std::string> keywords) {
  std::string all = fmt::to_string(fmt::join(keywords, "|"));
  auto parse = [keywords](const TypedValue& typed) -> std::size_t {
    const auto found = std::ranges::find(keywords, in_lower_case(typed.text()));
    if (found != keywords.end()) return found - keywords.begin();
    typed.reject(fmt::format("{} or {}", fmt::join(keywords.begin(), keywords.end() - 1, ", "),
                             keywords.back()));
  };
  // A longer one would push the help out of its column, so that help names the choices itself.
  return {all.size() > 20 ? "NAME" : std::move(all), std::move(parse), {}, std::move(keywords)};
}

ValueType<DType> float_type() {
  return choice<DType>({{"fp32", DType::fp32}, {"bf16", DType::bf16}, {"fp16", DType::fp16}});
}

}  // namespace value_types
}  // namespace lockstep
