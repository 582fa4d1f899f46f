#include "offload/activity.hpp"

#include <mutex>

namespace lockstep {
namespace {

class BusyClocks {
 public:
  /// Brings the clocks up to now, and then changes the count of one kind's tasks.
  Seconds advance(Spent kind, int tasks) {
    const std::lock_guard lock(mutex_);
    const auto now = std::chrono::steady_clock::now();
    const std::chrono::duration<double> passed = now - last_;
    last_ = now;
    for (std::size_t i = 0; i < running_.size(); ++i) {
      if (running_[i] > 0) seconds_.values[i] += passed.count();
    }
    running_[static_cast<std::size_t>(kind)] += tasks;
    return seconds_;
  }

 private:
  std::mutex mutex_;
  std::array<int, spent_names.size()> running_{};
  std::chrono::steady_clock::time_point last_;
  Seconds seconds_;
} busy_clocks;

}  // namespace

Busy::Busy(Spent kind, const char* name)
    : kind_(kind), traced_(name, spent_names[static_cast<std::size_t>(kind)]) {
  busy_clocks.advance(kind_, 1);
}

Busy::~Busy() { busy_clocks.advance(kind_, -1); }

Seconds Busy::so_far() { return busy_clocks.advance(Spent::compute, 0); }

}  // namespace lockstep
