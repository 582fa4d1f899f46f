#pragma once

#include <optional>

#include "io/sources/data_splits.hpp"

namespace lockstep {

/// The files of a data set that `load_dataset` or `hf download` has left on this machine, or
/// nothing if neither cache has the name.
std::optional<DataEntry> read_cached_dataset(SplitRequest request);

}  // namespace lockstep
