#include "model/core/device.hpp"

#include <sys/mman.h>

#include <cstdint>

#include "model/core/errors.hpp"
#include "model/core/kokkos.hpp"
#include "model/core/side_kernel.hpp"

namespace lockstep {
namespace {

#ifdef KOKKOS_ENABLE_CUDA
using PinnedMemory = Kokkos::CudaHostPinnedSpace;
#else
using PinnedMemory = Kokkos::HostSpace;
#endif

Index bytes_to_boundary(const std::byte* data, Index boundary) {
  const auto address = static_cast<Index>(reinterpret_cast<std::uintptr_t>(data));
  return round_up(address, boundary) - address;
}

// Strided tiles and whole-model passes miss the TLB constantly on small pages.
void prefer_huge_pages(std::byte* data, Index bytes) {
  constexpr Index huge_page = Index{2} << 20;
  const Index skipped = bytes_to_boundary(data, huge_page);
  if (bytes - skipped >= huge_page) madvise(data + skipped, bytes - skipped, MADV_HUGEPAGE);
}

template <class Memory>
std::shared_ptr<std::byte> allocate(const char* place, const std::string& label, Index bytes) {
  using View = Kokkos::View<unsigned char*, Memory>;
  try {
    const auto view = std::make_shared<View>(Kokkos::view_alloc(Kokkos::WithoutInitializing, label),
                                             bytes + page_bytes);
    auto* data = reinterpret_cast<std::byte*>(view->data());
    data += bytes_to_boundary(data, page_bytes);
    if (Device::shares_host_memory()) prefer_huge_pages(data, bytes);
    return {view, data};
  } catch (const std::exception&) {
    throw Error("out of memory: cannot allocate " + std::to_string(bytes >> 20) + " MiB on the " +
                place + " for " + label);
  }
}

}  // namespace

Device::Device(int threads, int gpu) {
  start_kokkos(threads, gpu);
  space_ = std::make_unique<ExecSpace>();
}

Device::~Device() {
  space_.reset();
  Kokkos::finalize();
}

Buffer Buffer::on_device(const std::string& label, Index bytes) {
  return Buffer(allocate<DeviceMemory>("device", label, bytes));
}

Buffer Buffer::on_host(const std::string& label, Index bytes) {
  return Buffer(allocate<PinnedMemory>("host", label, bytes));
}

#ifdef KOKKOS_ENABLE_CUDA
CUstream_st* cuda_stream_of(const ExecSpace& space) { return space.instance.cuda_stream(); }
#else
void submit_kernel(const std::function<void()>& launch) { launch(); }

void submit_side_kernel(CUstream_st* /*stream*/, const std::function<void()>& kernel) { kernel(); }
#endif

}  // namespace lockstep
