#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "model/core/numbers.hpp"

namespace lockstep {

/// Decides when a team's caller is better off alone. On a busy machine its helpers seldom get a
/// core, and the little that they do costs more in stalls and cache misses than it saves.
class HelpMeter {
 public:
  using Clock = std::chrono::steady_clock;

  bool wants_help(Clock::time_point now) const { return now >= alone_until_.load(); }
  /// A loop that was offered to the helpers, and the share of its items that they took.
  void count(Clock::time_point start, Clock::time_point end, double share);

 private:
  Clock::duration offered_{};
  std::chrono::duration<double> helped_{};
  Clock::duration rest_{};
  std::atomic<Clock::time_point> alone_until_{};
};

/// Host threads that share the items of a loop with its caller. A loop waits for its items and
/// never for a thread, so one that the system has set aside costs nothing unless it holds an item.
class Team {
 public:
  /// The caller of `run` is one of the `threads`. It makes do with fewer if the system refuses
  /// more.
  explicit Team(int threads);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  int size() const { return static_cast<int>(helpers_.size()) + 1; }
  /// The threads that a loop would have now. No result may depend on it.
  int working_size() const { return meter_.wants_help(HelpMeter::Clock::now()) ? size() : 1; }

  /// Runs `task(i)` for every i below `count`; idle threads take the next. It throws what the
  /// lowest failing item threw, as a plain loop would. While the team is at work, a caller runs
  /// alone.
  void run(Index count, const std::function<void(Index)>& task);

 private:
  /// Threads that wait for a condition, at first awake.
  class Waiters {
   public:
    template <class Condition>
    void wait_until(const Condition& holds);
    void wake(Index count);

   private:
    std::atomic<Index> asleep_ = 0;
    std::mutex mutex_;
    std::condition_variable woken_;
  };

  /// Returns how many it took.
  Index take_items();

  const std::function<void(Index)>* task_ = nullptr;
  Index count_ = 0;
  std::atomic<bool> is_at_work_ = false;
  std::atomic<bool> is_closing_ = false;
  std::atomic<Index> unclaimed_ = 0;
  std::atomic<Index> unfinished_ = 0;
  std::atomic<Index> lowest_failed_ = 0;
  std::mutex failing_;
  std::exception_ptr failure_;
  Waiters idle_helpers_;
  Waiters caller_;
  HelpMeter meter_;
  std::vector<std::thread> helpers_;
};

/// The threads of a CPU's kernels, and of the host's work for a GPU. It has one until it is
/// resized.
Team& compute_team();
void resize_compute_team(int threads);

/// Runs `task(begin, end)` on that team, over consecutive ranges of at most `grain` items.
void share_ranges(Index count, Index grain, const std::function<void(Index, Index)>& task);

}  // namespace lockstep
