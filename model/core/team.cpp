#include "model/core/team.hpp"

#include <algorithm>
#include <chrono>
#include <memory>
#include <system_error>
#include <utility>

#include "model/core/processors.hpp"

namespace lockstep {
namespace {

/// Longer than most gaps between two kernels, and short beside the system's time slices.
constexpr std::chrono::microseconds time_awake{100};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

std::unique_ptr<Team>& shared_team() {
  static std::unique_ptr<Team> team = std::make_unique<Team>(1);
  return team;
}

}  // namespace

template <class Condition>
void Team::Waiters::wait_until(const Condition& holds) {
  if (holds()) return;
  const auto end = std::chrono::steady_clock::now() + time_awake;
  while (std::chrono::steady_clock::now() < end) {
    relax();
    if (holds()) return;
  }
  std::unique_lock lock(mutex_);
  ++asleep_;
  woken_.wait(lock, holds);
  --asleep_;
}

void Team::Waiters::wake(Index count) {
  const Index asleep = asleep_;
  if (asleep == 0) return;
  // A waiter that has just found its condition false holds the mutex until it sleeps.
  mutex_.lock();
  mutex_.unlock();
  if (count >= asleep) return woken_.notify_all();
  for (Index woken = 0; woken < count; ++woken) woken_.notify_one();
}

Team::Team(int threads) {
  const auto serve = [this] {
    while (!is_closing_) {
      take_items();
      idle_helpers_.wait_until([&] { return unclaimed_ > 0 || is_closing_; });
    }
  };
  try {
    while (size() < threads) helpers_.push_back(start_helper_thread(serve));
  } catch (const std::system_error&) {
    return;  // Fewer threads give the same result.
  }
}

Team::~Team() {
  is_closing_ = true;
  idle_helpers_.wake(size());
  for (std::thread& helper : helpers_) helper.join();
}

// A loop cannot end while one of its items is claimed, so its fields are read only after a claim.
void Team::take_items() {
  while (unclaimed_ > 0) {
    const Index left = unclaimed_--;
    if (left <= 0) return;
    const Index item = count_ - left;
    try {
      if (item < lowest_failed_) (*task_)(item);
    } catch (...) {
      const std::lock_guard lock(failing_);
      if (item < lowest_failed_) {
        lowest_failed_ = item;
        failure_ = std::current_exception();
      }
    }
    if (--unfinished_ == 0) caller_.wake(1);
  }
}

void Team::run(Index count, const std::function<void(Index)>& task) {
  if (count <= 1 || helpers_.empty() || is_at_work_.exchange(true)) {
    for (Index item = 0; item < count; ++item) task(item);
    return;
  }
  task_ = &task;
  lowest_failed_ = unfinished_ = count_ = count;
  unclaimed_ = count;
  idle_helpers_.wake(count - 1);
  take_items();
  caller_.wait_until([&] { return unfinished_ == 0; });
  const std::exception_ptr failure = std::exchange(failure_, nullptr);
  is_at_work_ = false;
  if (failure) std::rethrow_exception(failure);
}

Team& compute_team() { return *shared_team(); }

void resize_compute_team(int threads) { shared_team() = std::make_unique<Team>(threads); }

void share_ranges(Index count, Index grain, const std::function<void(Index, Index)>& task) {
  compute_team().run(ceil_div(count, grain), [&](Index index) {
    task(index * grain, std::min(count, (index + 1) * grain));
  });
}

}  // namespace lockstep
