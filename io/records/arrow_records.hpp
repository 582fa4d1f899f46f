#pragma once

#include "io/records/records.hpp"
#include "io/text/json.hpp"

namespace lockstep {

/// Whether its first bytes are those of Parquet, or of Arrow's file or stream format.
bool is_arrow_file(const Path& path);

/// Refuses a row with an image, a sound or a video, unless `format` names the fields to read.
std::unique_ptr<RecordSource> arrow_records(const Path& path, const RecordFormat& format);

/// What the datasets library noted about each column, or else null.
Json arrow_features(const Path& path);

}  // namespace lockstep
