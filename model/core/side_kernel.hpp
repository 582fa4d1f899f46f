#pragma once

// Kernels on the stream of a DeviceLink. Kokkos belongs to the computing thread, so they are
// launched without it.

#include "model/core/device_link.hpp"

namespace lockstep {

#ifdef __CUDACC__
inline constexpr int side_kernel_threads = 256;

template <class Body>
__global__ void __launch_bounds__(side_kernel_threads) side_kernel(Index count, Body body) {
  const Index index = Index{blockIdx.x} * side_kernel_threads + threadIdx.x;
  if (index < count) body(index);
}
#else
/// As `submit_kernel`: device.cpp runs the kernel at once, and a simulated GPU later.
void submit_side_kernel(CUstream_st* stream, const std::function<void()>& kernel);
#endif

/// Runs `body(i)` for every i below `count`, after the stream's earlier work. A CPU does it on the
/// calling thread.
template <class Body>
void for_each_index_beside(CUstream_st* stream, Index count, const Body& body) {
  if (count == 0) return;
#ifdef __CUDACC__
  const auto blocks = static_cast<unsigned>(ceil_div(count, side_kernel_threads));
  side_kernel<<<blocks, side_kernel_threads, 0, stream>>>(count, body);
#else
  submit_side_kernel(stream, [count, body] {
    for (Index index = 0; index < count; ++index) body(index);
  });
#endif
}

}  // namespace lockstep
