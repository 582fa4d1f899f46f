#pragma once

#include <Kokkos_Core.hpp>

#include <functional>

#include "model/core/device.hpp"

namespace lockstep {

using DeviceExecution = Kokkos::DefaultExecutionSpace;
using DeviceMemory = DeviceExecution::memory_space;

struct ExecSpace {
  DeviceExecution instance;
};

/// Starts Kokkos. `gpu` counts among the visible ones, and only a CUDA build reads it.
void start_kokkos(int threads, int gpu);

/// Every launch goes through here. On a CPU it is a function in device.cpp that runs the kernel at
/// once, so that tests can link one that runs it later, as a GPU does.
#ifdef KOKKOS_ENABLE_CUDA
template <class Launch>
void submit_kernel(const Launch& launch) {
  launch();
}
#else
void submit_kernel(const std::function<void()>& launch);
#endif

/// Kokkos passes large kernel arguments through constant memory, which makes the host wait for the
/// previous kernel. This has them passed directly.
template <class Policy>
auto without_waiting(const Policy& policy) {
  return Kokkos::Experimental::require(policy,
                                       Kokkos::Experimental::WorkItemProperty::HintLightWeight);
}

#ifndef KOKKOS_ENABLE_CUDA
/// A CPU's kernel, as Kokkos Tools see it. It runs on the `compute_team`, since an OpenMP loop
/// waits for every thread, and so for the system whenever another process has taken a core.
void run_on_compute_team(const char* label, Index count, Index grain,
                         const std::function<void(Index, Index)>& task);
#endif

/// Runs `body(i)` for every i below `count`, in no particular order.
template <class Bounds = Kokkos::LaunchBounds<>, class Body>
void for_each_index(const ExecSpace& space, const char* label, Index count, const Body& body) {
#ifdef KOKKOS_ENABLE_CUDA
  using Policy = Kokkos::RangePolicy<DeviceExecution, Kokkos::IndexType<Index>, Bounds>;
  submit_kernel([&space, label, count, body] {
    Kokkos::parallel_for(label, without_waiting(Policy(space.instance, 0, count)), body);
  });
#else
  submit_kernel([&space, label, count, body] {
    const Index ranges = 4 * Index{space.instance.concurrency()};
    run_on_compute_team(label, count, count / ranges + 1, [&](Index begin, Index end) {
      for (Index index = begin; index < end; ++index) body(index);
    });
  });
#endif
}

}  // namespace lockstep
