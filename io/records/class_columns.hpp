#pragma once

#include <memory>
#include <string>
#include <vector>

#include "io/records/records.hpp"

namespace lockstep {

/// The names that the numbers in a file's label column stand for, in order, if it is a ClassLabel
/// of the datasets library; or else none. They come from the file itself, a dataset_info.json
/// beside it, or a card above it.
std::vector<std::string> classes_of_file(const Path& file, const RecordFormat& format);

/// In a ClassLabel, -1 means that the row has no label. The source leaves such rows out.
std::unique_ptr<RecordSource> labelled_records(std::unique_ptr<RecordSource> all, const Path& file,
                                               const RecordFormat& format);

}  // namespace lockstep
