#pragma once

#include "io/examples/watched_file.hpp"

namespace lockstep {

/// Maps all of a file that is not empty, read-only. Where the system would end the process with
/// SIGBUS, over a file that is cut short or a read that fails, the mapping turns into zeros and
/// `watched` has faulted.
std::shared_ptr<const char> map_pages(const File& file, const WatchedFile& watched);

}  // namespace lockstep
