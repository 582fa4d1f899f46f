#pragma once

#include <map>
#include <string>

#include "io/system/file.hpp"

namespace lockstep {

struct ByteRange {
  Index begin;
  Index size;
};

using ByteRanges = std::map<std::string, ByteRange>;

/// Where the members of a ZIP or ZIP64 archive lie, so that they can be read in place. Their names
/// lose the first folder, which `torch.save` names after the file. None may be compressed.
ByteRanges zip_members(const File& file);

}  // namespace lockstep
