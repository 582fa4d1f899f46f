#pragma once

#include <array>
#include <chrono>

#include "offload/activity.hpp"
#include "offload/stream.hpp"

namespace lockstep {

/// What the computing thread can be held up by.
enum class Awaited { weights, gradients, activations, update, ranks, checkpoint, rows };
inline constexpr std::array awaited_names{"weights", "gradients",  "activations", "update",
                                          "ranks",   "checkpoint", "rows"};

/// Every wait of the computing thread for a stream goes through here, and is timed.
class Waits {
 public:
  Waits() = default;
  Waits(const Waits&) = delete;
  Waits& operator=(const Waits&) = delete;
  virtual ~Waits() = default;

  virtual void wait(const Event& event, Awaited what) {
    if (event.is_reached()) return event.wait();
    const auto number = static_cast<std::size_t>(what);
    const Traced traced(awaited_names[number], "waiting");
    const Seconds busy_before = Busy::so_far();
    const auto start = std::chrono::steady_clock::now();
    event.wait();
    const double waited = seconds_since(start);
    seconds_[number] += waited;

    // The streams that ran meanwhile share the blame. If none did, a GPU was still computing.
    Seconds busy = Busy::so_far().add(busy_before, -1);
    if (what == Awaited::checkpoint) (busy = {})[Spent::checkpoint] = waited;
    causes_.add(busy, busy.total() > waited ? waited / busy.total() : 1);
  }

  /// In the order of `awaited_names`.
  const auto& seconds() const { return seconds_; }
  const Seconds& causes() const { return causes_; }

 private:
  std::array<double, awaited_names.size()> seconds_{};
  Seconds causes_;
};

}  // namespace lockstep
