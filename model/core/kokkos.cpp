#include "model/core/kokkos.hpp"

#include <cstdlib>

#include "model/core/errors.hpp"
#include "model/core/team.hpp"

#ifdef KOKKOS_ENABLE_OPENMP
#include <omp.h>
#endif

namespace lockstep {

void start_kokkos(int threads, int gpu) {
#ifdef KOKKOS_ENABLE_OPENMP
  // Kokkos divides work among the threads that it asked for, so with fewer some is never done.
  omp_set_dynamic(0);
  omp_set_max_active_levels(1);
  if (threads > omp_get_thread_limit()) {
    throw InputError("cannot use " + std::to_string(threads) + " threads under OMP_THREAD_LIMIT=" +
                     std::to_string(omp_get_thread_limit()) + "; unset it or lower --threads");
  }
#endif
  for (const char* rival : {"KOKKOS_NUM_THREADS", "KOKKOS_DEVICE_ID", "KOKKOS_NUM_DEVICES",
                            "KOKKOS_VISIBLE_DEVICES", "KOKKOS_MAP_DEVICE_ID_BY"}) {
    unsetenv(rival);
  }
#if KOKKOS_VERSION >= 30700
  Kokkos::initialize(Kokkos::InitializationSettings()
                         .set_num_threads(threads)
                         .set_device_id(gpu)
                         .set_disable_warnings(true));
#else
  Kokkos::InitArguments arguments;
  arguments.num_threads = threads;
  arguments.device_id = gpu;
  arguments.disable_warnings = true;
  Kokkos::initialize(arguments);
#endif
  resize_compute_team(threads);
}

#ifndef KOKKOS_ENABLE_CUDA
void run_on_compute_team(const char* label, Index count, Index grain,
                         const std::function<void(Index, Index)>& task) {
  if (!Kokkos::Profiling::profileLibraryLoaded()) return share_ranges(count, grain, task);
  std::uint64_t kernel = 0;
  Kokkos::Profiling::beginParallelFor(label, 0, &kernel);
  share_ranges(count, grain, task);
  Kokkos::Profiling::endParallelFor(kernel);
}
#endif

void push_region(const char* name) {
  if (Kokkos::Profiling::profileLibraryLoaded()) Kokkos::Profiling::pushRegion(name);
}

void pop_region() { Kokkos::Profiling::popRegion(); }

bool Device::is_running() { return Kokkos::is_initialized(); }

std::string Device::runtime_version() {
  return "Kokkos " + std::to_string(KOKKOS_VERSION / 10000) + "." +
         std::to_string(KOKKOS_VERSION / 100 % 100) + " " + DeviceExecution::name();
}

}  // namespace lockstep
