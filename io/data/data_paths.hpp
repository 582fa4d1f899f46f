#pragma once

#include <string>
#include <vector>

#include "io/records/record_format.hpp"
#include "io/sources/data_entry.hpp"

namespace lockstep {

/// One entry for each name: a file, a pattern, or a folder or data set in the Hugging Face cache,
/// which ":SPLIT" or ":CONFIG:SPLIT" may follow. Files that only describe data, such as a licence
/// or a token file's index, are left out. The names come together because a shell may have made
/// them from one pattern.
std::vector<DataEntry> expand_data_paths(const std::vector<std::string>& names, DataUse use,
                                         const RecordFormat& format);

std::vector<Path> files_of(const std::vector<DataEntry>& entries);

}  // namespace lockstep
