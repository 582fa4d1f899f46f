#pragma once

#include <array>
#include <memory>

#include "offload/disk_file.hpp"

struct io_uring;

namespace lockstep {

/// One thread's reads and writes of a DiskFile, a few in flight at once through io_uring. Where the
/// kernel refuses that, each is a plain call. Each runs under a tag, which `finish` frees.
class DiskQueue {
 public:
  static constexpr int depth = 4;

  explicit DiskQueue(DiskFile& file);
  DiskQueue(const DiskQueue&) = delete;
  DiskQueue& operator=(const DiskQueue&) = delete;
  ~DiskQueue();

  static bool kernel_has_io_uring();

  void start_read(int tag, Index offset, std::span<std::byte> bytes);
  void start_write(int tag, Index offset, std::span<std::byte> bytes);
  /// Waits for the tag's request, if it has one. What a read returns has been verified.
  void finish(int tag);

 private:
  struct Request {
    bool reads = false;
    Index offset = 0;
    std::span<std::byte> bytes;
    bool in_flight = false;
    int result = 0;  ///< Bytes done, or minus an error number.
  };

  void start(int tag, const Request& request);
  /// Collects one completion. Returns 0 or minus an error number.
  int reap();

  DiskFile& file_;
  std::shared_ptr<io_uring> ring_;
  std::array<Request, depth> requests_;
};

}  // namespace lockstep
