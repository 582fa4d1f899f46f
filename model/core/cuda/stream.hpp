#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "model/core/errors.hpp"

namespace lockstep::cuda {

/// `action` completes "cannot ...".
inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  throw Error(std::string("cannot ") + action + ": " + cudaGetErrorString(status));
}

inline int current_gpu() {
  int gpu = 0;
  check(cudaGetDevice(&gpu), "ask for the current GPU");
  return gpu;
}

/// A point in a stream that a thread can sleep until, which leaves its core to the host's update.
inline std::shared_ptr<CUevent_st> make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventBlockingSync | cudaEventDisableTiming),
        "create a CUDA event");
  return {event, cudaEventDestroy};
}

/// A stream that never waits for the kernels' own, on the GPU of the thread that makes it. It has
/// the highest priority, or a collective would queue behind all blocks of a long matrix product.
class SideStream {
 public:
  SideStream() {
    int lowest = 0;
    int highest = 0;
    cudaStream_t stream = nullptr;
    check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "create a CUDA stream");
    check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, highest),
          "create a CUDA stream");
    stream_.reset(stream, cudaStreamDestroy);
  }

  /// Calls `start` with the stream, on any one thread, and returns the end of what it started.
  template <class Start>
  cudaEvent_t run(const Start& start) const {
    check(cudaSetDevice(gpu_), "use the GPU from another thread");
    start(stream_.get());
    check(cudaEventRecord(end_.get(), stream_.get()), "record a CUDA event");
    return end_.get();
  }

 private:
  int gpu_ = current_gpu();
  std::shared_ptr<CUevent_st> end_ = make_event();
  std::shared_ptr<CUstream_st> stream_;
};

}  // namespace lockstep::cuda
