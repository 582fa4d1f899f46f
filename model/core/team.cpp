#include "model/core/team.hpp"

#include <sched.h>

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

/// With no idle core, Linux wakes a thread on its waker's core and lets it push the waker aside. A
/// batch thread waits for its turn instead, and gets the same share of the processor.
void wait_for_turn_when_woken() {
  const sched_param none{};
  if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &none);
}

std::unique_ptr<Team>& shared_team() {
  static std::unique_ptr<Team> team = std::make_unique<Team>(1);
  return team;
}

}  // namespace

void HelpMeter::count(Clock::time_point start, Clock::time_point end, double share) {
  // Many time slices, so that one interruption decides nothing.
  constexpr Clock::duration trial = std::chrono::milliseconds(50);
  constexpr Clock::duration longest_rest = 32 * trial;
  // A helper that has half a core takes a third.
  constexpr double useful_share = 0.2;
  offered_ += end - start;
  helped_ += share * (end - start);
  if (offered_ < trial) return;
  const bool was_useful = helped_ >= useful_share * offered_;
  rest_ = was_useful ? Clock::duration{} : std::clamp(2 * rest_, 2 * trial, longest_rest);
  alone_until_ = end + rest_;
  helped_ = offered_ = {};
}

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
    wait_for_turn_when_woken();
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
Index Team::take_items() {
  Index taken = 0;
  for (; unclaimed_ > 0; ++taken) {
    const Index left = unclaimed_--;
    if (left <= 0) break;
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
  return taken;
}

void Team::run(Index count, const std::function<void(Index)>& task) {
  if (count <= 1 || working_size() == 1 || is_at_work_.exchange(true)) {
    for (Index item = 0; item < count; ++item) task(item);
    return;
  }
  const auto start = HelpMeter::Clock::now();
  task_ = &task;
  lowest_failed_ = unfinished_ = count_ = count;
  unclaimed_ = count;
  idle_helpers_.wake(count - 1);
  const Index own = take_items();
  caller_.wait_until([&] { return unfinished_ == 0; });
  meter_.count(start, HelpMeter::Clock::now(),
               static_cast<double>(count - own) / static_cast<double>(count));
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
