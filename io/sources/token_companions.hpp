#pragma once

#include <optional>
#include <vector>

#include "io/system/file.hpp"
#include "model/core/numbers.hpp"

/// The files that other trainers keep beside a token file, known by their names.
namespace lockstep {

/// The token file that this one describes, as an index or a mask does; or else no path.
Path token_file_of(Path path, bool follows_first_release);

/// The file that marks which of these tokens are targets. Refuses every other companion that would
/// change what is learned, and `tokens` itself if it is a mask.
std::optional<Path> find_label_mask(const Path& tokens, bool follows_first_release);

/// OLMo's table, which has a line `start,end` for each document.
Path document_table_of(Path tokens);
/// Where each document starts, and where the last one ends. They must cover all the `tokens`.
std::vector<Index> read_document_starts(const Path& table, Index tokens);

}  // namespace lockstep
