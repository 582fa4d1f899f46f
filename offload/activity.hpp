#pragma once

#include <array>
#include <numeric>

#include "offload/timeline.hpp"

namespace lockstep {

/// What the time of a step goes into. All but the first hold up the computing thread.
enum class Spent {
  compute,
  collectives,
  copies,
  disk,
  update,
  data,
  slowest_rank,
  checkpoint,
  evaluation,
  checks
};
inline constexpr std::array spent_names{"compute",    "collectives", "copies",       "disk",
                                        "update",     "data",        "slowest_rank", "checkpoint",
                                        "evaluation", "checks"};

struct Seconds {
  std::array<double, spent_names.size()> values{};

  double& operator[](Spent what) { return values[static_cast<std::size_t>(what)]; }
  double operator[](Spent what) const { return values[static_cast<std::size_t>(what)]; }
  double total() const { return std::accumulate(values.begin(), values.end(), 0.0); }
  Seconds& add(const Seconds& other, double factor = 1) {
    for (std::size_t i = 0; i < values.size(); ++i) values[i] += factor * other.values[i];
    return *this;
  }
};

/// Marks a task of a stream for as long as it runs.
class Busy {
 public:
  Busy(Spent kind, const char* name);
  Busy(const Busy&) = delete;
  Busy& operator=(const Busy&) = delete;
  ~Busy();

  /// For how long so far this process has had at least one task of each kind running.
  static Seconds so_far();

 private:
  Spent kind_;
  Traced traced_;
};

}  // namespace lockstep
