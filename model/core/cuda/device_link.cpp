// Access to a GPU's memory.
#include "model/core/device_link.hpp"

#include "model/core/cuda/stream.hpp"

namespace lockstep {

using cuda::check;

bool Device::shares_host_memory() { return false; }

// Kokkos does not check its launches, and a failed one would leave its output unwritten.
void fence(const ExecSpace& space) {
  check(cudaGetLastError(), "launch a kernel");
  check(cudaStreamSynchronize(cuda_stream_of(space)), "finish the kernels");
}

std::function<void()> mark_kernels(const ExecSpace& space) {
  const std::shared_ptr<CUevent_st> event = cuda::make_event();
  check(cudaEventRecord(event.get(), cuda_stream_of(space)), "record a CUDA event");
  return [event, gpu = cuda::current_gpu()] {
    // A thread that has not chosen a GPU would take memory on the first one.
    check(cudaSetDevice(gpu), "use the GPU from another thread");
    check(cudaEventSynchronize(event.get()), "finish the kernels");
  };
}

void fill_bytes(const ExecSpace& space, void* device, Index bytes, unsigned char value) {
  if (bytes == 0) return;
  check(cudaMemsetAsync(device, value, bytes, cuda_stream_of(space)), "fill GPU memory");
}

void upload_bytes(const ExecSpace& space, const void* host, void* device, Index bytes) {
  if (bytes == 0) return;
  check(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, cuda_stream_of(space)),
        "copy to the GPU");
  fence(space);
}

void download_bytes(const ExecSpace& space, const void* device, void* host, Index bytes) {
  if (bytes > 0) {
    check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, cuda_stream_of(space)),
          "copy from the GPU");
  }
  fence(space);
}

struct DeviceLink::Queue : cuda::SideStream {};

DeviceLink::DeviceLink() : queue_(std::make_shared<Queue>()) {}

void DeviceLink::copy(const void* from, void* to, Index bytes) const {
  const char* action = "copy between host and GPU";
  const auto start = [&](cudaStream_t stream) {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), action);
  };
  if (bytes > 0) check(cudaEventSynchronize(queue_->run(start)), action);
}

void DeviceLink::fill(void* device, Index bytes, unsigned char value) const {
  const char* action = "fill GPU memory";
  const auto start = [&](cudaStream_t stream) {
    check(cudaMemsetAsync(device, value, bytes, stream), action);
  };
  if (bytes > 0) check(cudaEventSynchronize(queue_->run(start)), action);
}

void DeviceLink::run_kernels(const std::function<void(CUstream_st*)>& launch) const {
  const char* action = "run a kernel beside the others";
  const auto start = [&](cudaStream_t stream) {
    launch(stream);
    check(cudaGetLastError(), action);
  };
  check(cudaEventSynchronize(queue_->run(start)), action);
}

std::optional<Index> free_device_memory() {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "ask the GPU for its free memory");
  return static_cast<Index>(free);
}

}  // namespace lockstep
