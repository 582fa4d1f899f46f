#include "model/core/device.hpp"

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>

#include "model/core/errors.hpp"
#include "model/core/kokkos.hpp"

#ifdef KOKKOS_ENABLE_OPENMP
#include <omp.h>
#endif

namespace lockstep {
namespace {

#ifdef KOKKOS_ENABLE_CUDA
using PinnedMemory = Kokkos::CudaHostPinnedSpace;
#else
using PinnedMemory = Kokkos::HostSpace;
#endif

template <class Memory>
using Bytes = Kokkos::View<unsigned char*, Memory, Kokkos::MemoryUnmanaged>;

template <class Memory>
Bytes<Memory> bytes_at(const void* address, Index count) {
  return Bytes<Memory>(static_cast<unsigned char*>(const_cast<void*>(address)), count);
}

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

}  // namespace

Device::Device(int threads) {
#ifdef KOKKOS_ENABLE_OPENMP
  // Kokkos divides work among the threads that it asked for, so with fewer some is never done.
  omp_set_dynamic(0);
  omp_set_max_active_levels(1);
  if (threads > omp_get_thread_limit()) {
    throw InputError("cannot use " + std::to_string(threads) + " threads under OMP_THREAD_LIMIT=" +
                     std::to_string(omp_get_thread_limit()) + "; unset it or lower --threads");
  }
#endif
  unsetenv("KOKKOS_NUM_THREADS");
#if KOKKOS_VERSION >= 30700
  Kokkos::initialize(
      Kokkos::InitializationSettings().set_num_threads(threads).set_disable_warnings(true));
#else
  Kokkos::InitArguments arguments;
  arguments.num_threads = threads;
  arguments.disable_warnings = true;
  Kokkos::initialize(arguments);
#endif
  space_ = std::make_unique<ExecSpace>();
}

Device::~Device() {
  space_.reset();
  Kokkos::finalize();
}

bool Device::shares_host_memory() { return std::is_same_v<DeviceMemory, Kokkos::HostSpace>; }

const char* Device::kind() { return shares_host_memory() ? "cpu" : "cuda"; }

std::string Device::runtime_version() {
  return "Kokkos " + std::to_string(KOKKOS_VERSION / 10000) + "." +
         std::to_string(KOKKOS_VERSION / 100 % 100) + " " + DeviceExecution::name();
}

template <class Memory>
Buffer Buffer::allocate(const char* place, const std::string& label, Index bytes) {
  using View = Kokkos::View<unsigned char*, Memory>;
  Buffer buffer;
  try {
    auto view = std::make_shared<View>(Kokkos::view_alloc(Kokkos::WithoutInitializing, label),
                                       bytes + page_bytes);
    auto* start = reinterpret_cast<std::byte*>(view->data());
    buffer.data_ = start + bytes_to_boundary(start, page_bytes);
    buffer.view_ = std::move(view);
  } catch (const std::exception&) {
    throw Error("out of memory: cannot allocate " + std::to_string(bytes >> 20) + " MiB on the " +
                place + " for " + label);
  }
  if (Device::shares_host_memory()) prefer_huge_pages(buffer.data_, bytes);
  return buffer;
}

Buffer Buffer::on_device(const std::string& label, Index bytes) {
  return allocate<DeviceMemory>("device", label, bytes);
}

Buffer Buffer::on_host(const std::string& label, Index bytes) {
  return allocate<PinnedMemory>("host", label, bytes);
}

void fence(const ExecSpace& space) { space.instance.fence(); }

void fill_bytes(const ExecSpace& space, void* device, Index bytes, unsigned char value) {
  if (!Device::shares_host_memory()) {
    Kokkos::deep_copy(space.instance, bytes_at<DeviceMemory>(device, bytes), value);
    return;
  }
  // On the host Kokkos would fill byte by byte.
  constexpr Index piece = Index{1} << 18;
  auto* data = static_cast<unsigned char*>(device);
  for_each_index(
      space, "fill_bytes", ceil_div(bytes, piece), KOKKOS_LAMBDA(Index index) {
        const Index left = bytes - index * piece;
        memset(data + index * piece, value, left < piece ? left : piece);
      });
}

void upload_bytes(const ExecSpace& space, const void* host, void* device, Index bytes) {
  Kokkos::deep_copy(space.instance, bytes_at<DeviceMemory>(device, bytes),
                    bytes_at<Kokkos::HostSpace>(host, bytes));
  fence(space);
}

void download_bytes(const ExecSpace& space, const void* device, void* host, Index bytes) {
  Kokkos::deep_copy(space.instance, bytes_at<Kokkos::HostSpace>(host, bytes),
                    bytes_at<DeviceMemory>(device, bytes));
  fence(space);
}

}  // namespace lockstep
