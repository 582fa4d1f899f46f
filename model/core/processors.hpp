#pragma once

#include <functional>
#include <thread>
#include <vector>

namespace lockstep {

inline constexpr int max_processors = 8192;

/// The processors that this process may use, in ascending order.
std::vector<int> allowed_processors();

/// A thread that may run on all of them, even where OpenMP has bound its creator to one.
std::thread start_helper_thread(std::function<void()> body);

}  // namespace lockstep
