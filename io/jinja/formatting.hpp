#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "io/jinja/value.hpp"

namespace lockstep::jinja {

/// Python's `format % arguments`.
std::string formatted_with_percent(const Value& format, const Value& arguments);
/// Python's `format.format(*positional, **named)`.
std::string formatted_with_braces(std::string_view format, const List& positional,
                                  const Mapping& named);
/// Python's `strftime` for the day's midnight, in the C locale.
std::string formatted_date(std::string_view format, std::chrono::year_month_day day);

}  // namespace lockstep::jinja
