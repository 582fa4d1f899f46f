#pragma once

#include <Kokkos_Core.hpp>

#include "model/core/device.hpp"

namespace lockstep {

using DeviceExecution = Kokkos::DefaultExecutionSpace;
using DeviceMemory = DeviceExecution::memory_space;

struct ExecSpace {
  DeviceExecution instance;
};

/// Runs `body(i)` for every i below `count`, in no particular order.
template <class Body>
void for_each_index(const ExecSpace& space, const char* label, Index count, const Body& body) {
  using Policy = Kokkos::RangePolicy<DeviceExecution, Kokkos::IndexType<Index>>;
  Kokkos::parallel_for(label, Policy(space.instance, 0, count), body);
}

}  // namespace lockstep
