#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <optional>
#include <thread>

#include "io/system/file.hpp"

namespace lockstep {

/// Keeps a second live job out of a folder, and never the successor of a dead one.
///
/// The kernel's lock on a file does both on one machine. Between nodes it may be missing or mean
/// nothing, so the holder also counts heartbeats in that file, and a job from another machine takes
/// over only once they have stopped.
class FolderLock {
 public:
  struct Timing {
    std::chrono::milliseconds heartbeat{500};
    std::chrono::milliseconds patience{15'000};
  };

  /// Throws an input error that names the holder.
  FolderLock(const Path& folder, Timing timing);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

  static constexpr const char* file_name = ".lock";

  /// Throws if another job has taken over, as it may while this one is suspended.
  void require_held() const;
  /// Puts back a file that someone has deleted or emptied, and says whether it did. Only the caller
  /// can know that no other job has come and gone meanwhile, so `is_still_ours` is asked first.
  bool restore(const std::function<bool()>& is_still_ours);

 private:
  /// Null if the kernel says that another process has the lock.
  std::optional<File> try_kernel_lock() const;
  File wait_for_turn() const;
  bool is_held() const;
  void beat(Index count) const;

  Path path_;
  Timing timing_;
  std::string holder_;
  std::optional<File> file_;
  std::promise<void> released_;
  std::thread heart_;
};

/// Sixteen hexadecimal digits that no other job has.
std::string random_token();

}  // namespace lockstep
