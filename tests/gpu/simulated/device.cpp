// Takes the place of model/core/device.cpp: Kokkos runs on the simulated GPU's thread.
#include "model/core/kokkos.hpp"
#include "model/core/side_kernel.hpp"
#include "tests/gpu/simulated/simulation.hpp"

namespace lockstep {

Device::Device(int threads, int gpu) {
  simulated::start_gpu(gpu, [&] {
    start_kokkos(threads, 0);
    space_ = std::make_unique<ExecSpace>();
  });
}

Device::~Device() {
  simulated::stop_gpu([&] {
    space_.reset();
    Kokkos::finalize();
  });
}

Buffer Buffer::on_device(const std::string& /*label*/, Index bytes) {
  // Like cudaFree, this first waits for the kernels.
  const auto release = [](std::byte* data) {
    cudaStreamSynchronize(simulated::kernel_stream());
    simulated::free_device_memory(data);
  };
  void* data = simulated::allocate_device_memory(std::max<Index>(bytes, 1));
  return Buffer({static_cast<std::byte*>(data), release});
}

Buffer Buffer::on_host(const std::string& /*label*/, Index bytes) {
  ++simulated::counts.allocations;
  void* data = std::aligned_alloc(page_bytes, round_up(bytes, page_bytes));
  return Buffer({static_cast<std::byte*>(data), std::free});
}

CUstream_st* cuda_stream_of(const ExecSpace& /*space*/) { return simulated::kernel_stream(); }

void submit_kernel(const std::function<void()>& launch) {
  simulated::enqueue(simulated::kernel_stream(), launch);
}

void submit_side_kernel(CUstream_st* stream, const std::function<void()>& kernel) {
  simulated::enqueue(stream, kernel);
}

}  // namespace lockstep
