#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "io/system/file.hpp"

namespace lockstep {

/// A file that is read for as long as a run lasts, and what the file system said of it at first.
struct WatchedFile {
  Path path;
  std::uint64_t inode = 0;
  Index bytes = 0;
  Index written_at = 0;  ///< In nanoseconds, like the next.
  Index altered_at = 0;  ///< Also by a move, and no program can set it back.
  /// Set once a page of its mapping could not be read.
  std::shared_ptr<std::atomic<bool>> has_faulted = std::make_shared<std::atomic<bool>>(false);

  static WatchedFile of(const File& file);

  /// Equal texts mean one file that nothing has touched.
  std::string stamp() const;
  /// Vouches for all that has been read from its mapping so far. A file that was moved, deleted or
  /// replaced by another passes, since the mapping keeps it.
  void require_unchanged() const;

  /// The hash of its first `bytes`.
  struct Hashed {
    Index bytes = 0;
    std::uint64_t hash = 0;
  };
  /// Goes on to the end of the file, and tells of each part that it has added. `report` may throw.
  std::uint64_t hash_rest(Hashed done, const std::function<void(const Hashed&)>& report) const;
};

}  // namespace lockstep
