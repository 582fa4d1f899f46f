#include "model/core/processors.hpp"

#include <omp.h>
#include <sched.h>

#include <array>

namespace lockstep {
namespace {

using Mask = std::array<cpu_set_t, max_processors / CPU_SETSIZE>;

Mask allowed_mask() {
  Mask mask{};
  sched_getaffinity(0, sizeof mask, mask.data());
  // Under OMP_PROC_BIND the main thread is already pinned to the first of the process's places.
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> ids(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, ids.data());
    for (const int id : ids) CPU_SET_S(id, sizeof mask, mask.data());
  }
  return mask;
}

}  // namespace

std::vector<int> allowed_processors() {
  const Mask mask = allowed_mask();
  std::vector<int> ids;
  for (int id = 0; id < max_processors; ++id) {
    if (CPU_ISSET_S(id, sizeof mask, mask.data())) ids.push_back(id);
  }
  return ids;
}

std::thread start_helper_thread(std::function<void()> body) {
  return std::thread([mask = allowed_mask(), run = std::move(body)] {
    sched_setaffinity(0, sizeof mask, mask.data());
    run();
  });
}

}  // namespace lockstep
