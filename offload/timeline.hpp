#pragma once

#include <chrono>
#include <optional>
#include <vector>

namespace lockstep {

/// A stretch of one thread's work, in seconds from the start of the timeline.
struct Span {
  const char* name;
  const char* kind;
  int number;  ///< Of a step or a unit; -1 for none.
  int thread;
  double start;
  double seconds;
};

/// The process has one timeline, which records only between these two calls.
void start_timeline();
std::vector<Span> finish_timeline();

/// Puts its own lifetime on the timeline. The texts must be literals.
class Traced {
 public:
  Traced(const char* name, const char* kind, int number = -1);
  Traced(const Traced&) = delete;
  Traced& operator=(const Traced&) = delete;
  ~Traced();

 private:
  std::optional<Span> span_;
};

/// A phase of the computing thread, which Kokkos Tools see too.
class Region {
 public:
  explicit Region(const char* name, int number = -1);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

 private:
  Traced traced_;
};

inline double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace lockstep
