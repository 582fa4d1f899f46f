#pragma once

#include <string>

#include "model/core/numbers.hpp"

// Numbers as people read them.

namespace lockstep {

/// Such as "1 step" and "12 steps".
std::string counted(Index count, std::string_view noun);
/// Such as "9500", "2.44M" and "135M".
std::string rounded_count(double count);
/// Such as "0:45" and "2:03:10".
std::string as_clock_time(double seconds);
/// Such as "45 s", "1 h 30 min" and "12.5 days".
std::string as_rough_time(double seconds);

}  // namespace lockstep
