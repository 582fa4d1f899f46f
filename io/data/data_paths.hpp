#pragma once

#include <string>
#include <vector>

#include "io/system/file.hpp"

namespace lockstep {

/// Each name as it is, or the files of a folder or pattern in sorted order. Files that only
/// describe a token file, such as its index, are left out.
std::vector<Path> expand_data_paths(const std::vector<std::string>& names);

}  // namespace lockstep
