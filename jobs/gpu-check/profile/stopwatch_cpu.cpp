#include <chrono>

#include "jobs/gpu-check/profile/stopwatch.hpp"

namespace lockstep::profile {
namespace {

std::vector<double> marks;

}  // namespace

void mark_time(const ExecSpace& space) {
  fence(space);
  static const auto first = std::chrono::steady_clock::now();
  marks.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - first).count());
}

std::vector<double> marked_times() { return marks; }

}  // namespace lockstep::profile
