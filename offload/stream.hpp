#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "model/core/numbers.hpp"

namespace lockstep {

/// A point in a stream's work. The default is the start, which is always reached.
struct Event {
  Index tasks = 0;
};

/// Runs transfers in order on a thread of its own, while the caller computes.
class Stream {
 public:
  /// With a `stress_seed`, tasks start after random delays, which exposes missing waits.
  explicit Stream(std::optional<std::uint64_t> stress_seed = {});
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  /// Drops the tasks that have not started.
  ~Stream();

  Event submit(std::function<void()> task);

  /// Both rethrow the exception of a failed task; no task runs after one has failed.
  void wait(Event event);
  void drain() { wait({submitted_}); }

 private:
  void work();

  std::optional<std::uint64_t> stress_seed_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;
  Index submitted_ = 0;
  Index finished_ = 0;
  bool closing_ = false;
  std::exception_ptr failure_;
  std::thread worker_;
};

}  // namespace lockstep
