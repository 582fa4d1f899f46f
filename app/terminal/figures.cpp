#include "app/terminal/figures.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace lockstep {

std::string counted(Index count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string rounded_count(double count) {
  if (count < 10'000) return fmt::format("{:.0f}", count);
  for (const char unit : {'k', 'M', 'B'}) {
    count /= 1000;
    if (count < 999.5) return fmt::format("{:.3g}{}", count, unit);
  }
  return fmt::format("{:.3g}T", count / 1000);
}

std::string as_clock_time(double seconds) {
  const auto whole = static_cast<Index>(std::min(seconds, 1e9));
  return whole < 3600 ? fmt::format("{}:{:02}", whole / 60, whole % 60)
                      : fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string as_rough_time(double seconds) {
  const double days = seconds / 86'400;
  if (seconds < 99.5) return fmt::format("{:.2g} s", seconds);
  if (days >= 2) return fmt::format("{:.1f} days", days);
  const Index minutes = std::llround(seconds / 60);
  if (minutes < 60) return fmt::format("{} min", minutes);
  return minutes % 60 == 0 ? fmt::format("{} h", minutes / 60)
                           : fmt::format("{} h {} min", minutes / 60, minutes % 60);
}

}  // namespace lockstep
