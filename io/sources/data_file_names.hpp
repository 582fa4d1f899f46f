#pragma once

#include <string>
#include <vector>

#include "io/system/file.hpp"

/// What the name of a file says about its part in a data set.
namespace lockstep {

/// In lower case, with its dot, and before any ending of gzip or zstd.
std::string ending_of(Path path);

bool is_markdown(const Path& path);
/// Whether the ending is that of JSON, a table, plain text or tokens.
bool has_data_ending(const Path& path);

/// Whether files of this name lie beside data and are none: licences, checksums, backups and the
/// like. Scripts and settings count as such unless `reads_any_text`.
bool is_side_file(const Path& path, bool reads_any_text);

/// "train", "validation" or "test" if a word of `name` means one of them, or else empty.
std::string split_named_in(const std::string& name);

/// For a message: the first few, and the number of the others.
std::string some_of(const std::vector<std::string>& names);

}  // namespace lockstep
