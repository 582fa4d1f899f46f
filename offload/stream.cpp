#include "offload/stream.hpp"

#include <algorithm>

#include "model/core/processors.hpp"
#include "model/core/random.hpp"

namespace lockstep {
namespace {

/// Mostly short and at times 2 ms, so that streams overtake each other in many orders.
std::chrono::microseconds delay_of(const Stress& stress, Index task) {
  const std::uint64_t drawn = RandomStream(stress.seed).bits(task);
  return stress.least_delay + std::chrono::microseconds((drawn % 2000) >> (drawn >> 62));
}

bool has_ended(const std::shared_future<void>& task) {
  return task.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

bool has_succeeded(const std::shared_future<void>& task) {
  if (!has_ended(task)) return false;
  try {
    task.get();
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace

bool Event::is_reached() const { return std::ranges::all_of(tasks_, has_ended); }

Event Event::operator+(const Event& other) const {
  Event both = *this;
  both.tasks_.insert(both.tasks_.end(), other.tasks_.begin(), other.tasks_.end());
  std::erase_if(both.tasks_, has_succeeded);  // Sums of sums must not grow for ever.
  return both;
}

Stream::~Stream() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  if (worker_.joinable()) worker_.join();
}

Event Stream::submit(std::function<void()> task, const Event& after) {
  if (!worker_.joinable()) worker_ = start_helper_thread([this] { work(); });
  std::promise<void> done;
  end_ = Event(done.get_future());
  {
    const std::lock_guard lock(mutex_);
    queue_.push_back({std::move(task), after, std::move(done)});
  }
  changed_.notify_all();
  return end_;
}

void Stream::work() {
  std::exception_ptr failure;
  for (Index number = 0;; ++number) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closing_ || !queue_.empty(); });
    if (closing_) return;
    Task task = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    try {
      if (failure) std::rethrow_exception(failure);
      task.after.wait();
      if (stress_) std::this_thread::sleep_for(delay_of(*stress_, number));
      task.run();
      task.done.set_value();
    } catch (...) {
      failure = std::current_exception();
      task.done.set_exception(failure);
    }
  }
}

}  // namespace lockstep
