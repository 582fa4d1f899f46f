#pragma once

#include <optional>
#include <string_view>

namespace lockstep {

/// The seconds in `90s`, `1.5h` or `3h50m`, or in Slurm's `MINUTES:SECONDS` and
/// `[DAYS-]HOURS:MINUTES:SECONDS`. A bare number is refused, since it means seconds to some
/// programs and minutes to Slurm, and so is zero, which means no limit there.
std::optional<double> parse_duration(std::string_view text);

}  // namespace lockstep
