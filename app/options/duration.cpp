#include "app/options/duration.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <span>

namespace lockstep {
namespace {

struct Field {
  double seconds;
  std::string_view end;
};

constexpr double minute = 60;
constexpr double hour = 60 * minute;
constexpr double day = 24 * hour;
constexpr std::array<Field, 5> units{
    {{day, "d"}, {hour, "h"}, {minute, "min"}, {minute, "m"}, {1, "s"}}};
constexpr std::array<Field, 4> clock_fields{{{day, "-"}, {hour, ":"}, {minute, ":"}, {1, ""}}};

/// Adds a number and its ending to `total`, and takes them off `text`, if it starts with them.
bool take(std::string_view& text, const Field& field, double& total) {
  const std::size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + digits, number);
  if (error != std::errc() || end != text.data() + digits) return false;
  if (!text.substr(digits).starts_with(field.end)) return false;
  text.remove_prefix(digits + field.end.size());
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  total += number * field.seconds;
  return true;
}

}  // namespace

std::optional<double> parse_duration(std::string_view text) {
  double total = 0;
  if (const auto colons = std::ranges::count(text, ':'); colons == 0) {
    for (const Field& unit : units) take(text, unit, total);
  } else {
    const bool has_days = text.find('-') != std::string_view::npos;
    for (const Field& field : std::span(clock_fields).last(has_days ? 4 : colons == 1 ? 2 : 3)) {
      if (!take(text, field, total)) return std::nullopt;
    }
  }
  return text.empty() && total > 0 ? std::optional(total) : std::nullopt;
}

}  // namespace lockstep
