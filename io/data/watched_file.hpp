#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "io/file.hpp"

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

  /// Of all its bytes. `now_and_then` may throw.
  std::uint64_t hash(const std::function<void()>& now_and_then) const;
};

}  // namespace lockstep
