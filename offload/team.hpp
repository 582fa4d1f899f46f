#pragma once

#include <deque>
#include <functional>

#include "offload/stream.hpp"

namespace lockstep {

/// Host threads that work beside the device's kernels. Kokkos runs one kernel at a time, so they
/// cannot be its own.
class Team {
 public:
  /// The caller of `run` is one of the `threads`.
  explicit Team(int threads);

  /// Runs `task(i)` for every i below `count`, and rethrows a failure. Idle threads take the next.
  void run(Index count, const std::function<void(Index)>& task);

 private:
  std::deque<Stream> helpers_;
};

}  // namespace lockstep
