#include "offload/stream.hpp"

#include <chrono>

#include "model/core/random.hpp"

namespace lockstep {

Stream::Stream(std::optional<std::uint64_t> stress_seed)
    : stress_seed_(stress_seed), worker_([this] { work(); }) {}

Stream::~Stream() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  worker_.join();
}

Event Stream::submit(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  queue_.push_back(std::move(task));
  changed_.notify_all();
  return {++submitted_};
}

void Stream::wait(Event event) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return failure_ || finished_ >= event.tasks; });
  if (failure_) std::rethrow_exception(failure_);
}

void Stream::work() {
  constexpr std::uint64_t longest_delay_microseconds = 2000;
  std::unique_lock lock(mutex_);
  while (!failure_) {
    changed_.wait(lock, [&] { return closing_ || !queue_.empty(); });
    if (closing_) return;
    const std::function<void()> task = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    if (stress_seed_) {
      const std::uint64_t drawn = RandomStream(*stress_seed_).bits(finished_);
      std::this_thread::sleep_for(std::chrono::microseconds(drawn % longest_delay_microseconds));
    }
    std::exception_ptr failure;
    try {
      task();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    failure_ = failure;
    ++finished_;
    changed_.notify_all();
  }
}

}  // namespace lockstep
