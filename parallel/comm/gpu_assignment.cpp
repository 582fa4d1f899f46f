#include "parallel/comm/gpu_assignment.hpp"

#include <algorithm>
#include <set>

namespace lockstep {
namespace {

/// A largest matching of ranks to GPUs, by augmenting paths.
struct Matching {
  const std::vector<std::vector<GpuChoice>>& choices;
  std::vector<std::string> assigned = std::vector<std::string>(choices.size());

  /// Finds the rank a free GPU, or one whose user can move to another.
  bool seat(std::size_t rank, bool near_only, std::set<std::string>& tried) {
    for (const bool displaces : {false, true}) {
      for (const auto& [name, near] : choices[rank]) {
        if (near_only && !near) continue;
        const auto user = std::ranges::find(assigned, name);
        if (user == assigned.end() || (displaces && tried.insert(name).second &&
                                       seat(user - assigned.begin(), near_only, tried))) {
          assigned[rank] = name;
          return true;
        }
      }
    }
    return false;
  }
};

}  // namespace

std::vector<std::string> assign_gpus(std::vector<std::vector<GpuChoice>> choices_by_rank) {
  for (std::vector<GpuChoice>& choices : choices_by_rank) {
    std::ranges::sort(choices, {},
                      [](const GpuChoice& it) { return std::pair(!it.near, it.name); });
  }
  Matching matching{choices_by_rank};
  std::vector<std::string>& assigned = matching.assigned;
  for (const bool near_only : {true, false}) {
    for (std::size_t rank = 0; rank < assigned.size(); ++rank) {
      std::set<std::string> tried;
      if (assigned[rank].empty()) matching.seat(rank, near_only, tried);
    }
  }
  const auto users = [&](const GpuChoice& gpu) { return std::ranges::count(assigned, gpu.name); };
  for (std::size_t rank = 0; rank < assigned.size(); ++rank) {
    if (!assigned[rank].empty()) continue;
    assigned[rank] = std::ranges::min(choices_by_rank[rank], {}, users).name;
  }
  return assigned;
}

}  // namespace lockstep
