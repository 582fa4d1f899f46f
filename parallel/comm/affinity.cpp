#include "parallel/comm/affinity.hpp"

#include <omp.h>

#include <algorithm>
#include <vector>

#include "model/core/processors.hpp"

namespace lockstep {

std::vector<int> own_processors() { return allowed_processors(); }

int share_of_processors(const Communicator& world) {
  const std::vector<int> allowed = allowed_processors();
  std::vector<std::int64_t> users(max_processors);
  for (const int id : allowed) users[id] = 1;
  world.node().sum(users);
  double share = 1e-6;  // So that thirds add up to one.
  for (const int id : allowed) share += 1 / static_cast<double>(users[id]);
  return std::clamp(static_cast<int>(share), 1, omp_get_thread_limit());
}

int even_share_of_processors(int node_ranks) {
  const auto share = static_cast<int>(allowed_processors().size()) / node_ranks;
  return std::clamp(share, 1, omp_get_thread_limit());
}

}  // namespace lockstep
