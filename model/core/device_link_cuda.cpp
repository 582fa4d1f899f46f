// This file compiles, but has never run on a GPU.
#include <cuda_runtime_api.h>

#include "model/core/device_link.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

void check(cudaError_t status, const std::string& action) {
  if (status != cudaSuccess) throw Error("cannot " + action + ": " + cudaGetErrorString(status));
}

}  // namespace

struct DeviceLink::Queue {
  int device = 0;
  cudaStream_t stream = nullptr;
  cudaEvent_t done = nullptr;

  ~Queue() {
    if (done != nullptr) cudaEventDestroy(done);
    if (stream != nullptr) cudaStreamDestroy(stream);
  }

  template <class Start>
  void run(const std::string& action, const Start& start) const {
    check(cudaSetDevice(device), action);
    check(start(stream), action);
    check(cudaEventRecord(done, stream), action);
    check(cudaEventSynchronize(done), action);
  }
};

DeviceLink::DeviceLink() : queue_(std::make_shared<Queue>()) {
  const std::string action = "create a CUDA stream";
  check(cudaGetDevice(&queue_->device), action);
  check(cudaStreamCreateWithFlags(&queue_->stream, cudaStreamNonBlocking), action);
  // A sleeping wait leaves the core to the host's update.
  check(cudaEventCreateWithFlags(&queue_->done, cudaEventBlockingSync | cudaEventDisableTiming),
        action);
}

void DeviceLink::copy(const void* from, void* to, Index bytes) const {
  queue_->run("copy between host and GPU", [&](cudaStream_t stream) {
    return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
  });
}

void DeviceLink::fill(void* device, Index bytes, unsigned char value) const {
  queue_->run("fill GPU memory",
              [&](cudaStream_t stream) { return cudaMemsetAsync(device, value, bytes, stream); });
}

std::optional<Index> free_device_memory() {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "ask the GPU for its free memory");
  return static_cast<Index>(free);
}

}  // namespace lockstep
