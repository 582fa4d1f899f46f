#pragma once

#include <string>
#include <vector>

#include "io/system/file.hpp"

namespace lockstep {

/// For logs: as much of the end of each path as tells them apart. The names are printable, and no
/// two are equal.
std::vector<std::string> short_names(const std::vector<Path>& paths);

}  // namespace lockstep
