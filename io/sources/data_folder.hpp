#pragma once

#include "io/sources/data_splits.hpp"

namespace lockstep {

/// The files of a user's folder, or of what `save_to_disk` wrote. There are none if all that it
/// holds is left out.
DataEntry read_data_folder(const Path& folder, SplitRequest request);

/// The files of a data set's repository, as the datasets library would choose them.
DataEntry read_data_repository(const Path& folder, SplitRequest request);

/// Its files and folders in sorted order, less the hidden ones.
std::vector<Path> visible_in(const Path& folder);

}  // namespace lockstep
