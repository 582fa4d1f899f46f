#pragma once

#include <array>
#include <chrono>

#include "offload/stream.hpp"

namespace lockstep {

/// What the computing thread can be held up by.
enum class Awaited { weights, gradients, activations, update, ranks, checkpoint };
inline constexpr std::array awaited_names{"weights", "gradients", "activations",
                                          "update",  "ranks",     "checkpoint"};

/// Every wait of the computing thread for a stream goes through here, and is timed.
class Waits {
 public:
  Waits() = default;
  Waits(const Waits&) = delete;
  Waits& operator=(const Waits&) = delete;
  virtual ~Waits() = default;

  virtual void wait(const Event& event, Awaited what) {
    const auto start = std::chrono::steady_clock::now();
    event.wait();
    const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
    seconds_[static_cast<std::size_t>(what)] += waited.count();
  }

  /// In the order of `awaited_names`.
  const auto& seconds() const { return seconds_; }

 private:
  std::array<double, awaited_names.size()> seconds_{};
};

}  // namespace lockstep
