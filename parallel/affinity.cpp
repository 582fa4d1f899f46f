#include "parallel/affinity.hpp"

#include <omp.h>
#include <sched.h>

#include <algorithm>
#include <vector>

namespace lockstep {
namespace {

constexpr int max_processors = 8192;

/// 1 for each processor that this process may use.
std::vector<std::int64_t> allowed_processors() {
  std::vector<std::int64_t> allowed(max_processors);
  std::vector<cpu_set_t> mask(max_processors / CPU_SETSIZE);
  const std::size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(0, bytes, mask.data()) == 0) {
    for (int id = 0; id < max_processors; ++id) allowed[id] = CPU_ISSET_S(id, bytes, mask.data());
  }
  // Under OMP_PROC_BIND the main thread is already pinned to the first of the process's places.
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> ids(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, ids.data());
    for (const int id : ids) allowed.at(id) = 1;
  }
  return allowed;
}

}  // namespace

int share_of_processors(const Communicator& world) {
  const std::vector<std::int64_t> allowed = allowed_processors();
  std::vector<std::int64_t> users = allowed;
  world.node().sum(users);
  double share = 1e-6;  // So that thirds add up to one.
  for (int id = 0; id < max_processors; ++id) {
    if (allowed[id] != 0) share += 1 / static_cast<double>(users[id]);
  }
  return std::clamp(static_cast<int>(share), 1, omp_get_thread_limit());
}

}  // namespace lockstep
