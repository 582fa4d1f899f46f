#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "model/core/numbers.hpp"

namespace lockstep {

/// The end of some tasks, on any streams. The default has none, so it is always reached.
class Event {
 public:
  Event() = default;
  explicit Event(std::shared_future<void> task) : tasks_{std::move(task)} {}

  /// Rethrows the exception of a failed task.
  void wait() const {
    for (const auto& task : tasks_) task.get();
  }

  bool is_reached() const;

  /// The end of both.
  Event operator+(const Event& other) const;

 private:
  std::vector<std::shared_future<void>> tasks_;
};

/// Delays before a stream's tasks, which expose missing waits.
struct Stress {
  std::uint64_t seed = 0;
  std::chrono::microseconds least_delay{0};
};

/// Runs tasks in order on a thread of its own, which starts with the first. One thread submits to
/// all streams, and a task waits only for earlier ones, so streams cannot deadlock.
class Stream {
 public:
  explicit Stream(std::optional<Stress> stress = {}) : stress_(stress) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  /// Drops the tasks that have not started.
  ~Stream();

  /// Once a task has failed, the later ones fail alike without running.
  Event submit(std::function<void()> task, const Event& after = {});
  const Event& end() const { return end_; }

 private:
  struct Task {
    std::function<void()> run;
    Event after;
    std::promise<void> done;
  };

  void work();

  std::optional<Stress> stress_;
  Event end_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> queue_;
  bool closing_ = false;
  std::thread worker_;
};

}  // namespace lockstep
