#pragma once

#include <string>
#include <vector>

#include "io/records/records.hpp"

namespace lockstep {

/// The classes that files of records or of `prepare` declare, in order; or else none. Refuses files
/// that disagree.
std::vector<std::string> declared_classes(const std::vector<Path>& files,
                                          const RecordFormat& format);

}  // namespace lockstep
