#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "model/core/device.hpp"

namespace lockstep {

/// A path to device memory that runs beside the kernels. It is made on the computing thread and
/// used by any one other, which Kokkos does not allow. Calls return when their work is complete.
class DeviceLink {
 public:
  DeviceLink();

  /// Either address may be the host's or the device's.
  void copy(const void* from, void* to, Index bytes) const;
  void fill(void* device, Index bytes, unsigned char value) const;
  /// `launch` gives the stream to `for_each_index_beside`. On a CPU the stream is null.
  void run_kernels(const std::function<void(CUstream_st*)>& launch) const;

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;
};

/// Returns a function with which any thread can wait for the kernels launched so far. The
/// computing thread goes on launching meanwhile, so a GPU does not run dry.
std::function<void()> mark_kernels(const ExecSpace& space);

/// Needs a running Device. Empty where the device's memory is the host's.
std::optional<Index> free_device_memory();

}  // namespace lockstep
