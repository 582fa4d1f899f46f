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

template <class Memory>
using Bytes = Kokkos::View<unsigned char*, Memory, Kokkos::MemoryUnmanaged>;

template <class Memory>
Bytes<Memory> bytes_at(const void* address, Index count) {
  return Bytes<Memory>(static_cast<unsigned char*>(const_cast<void*>(address)), count);
}

// Strided tiles and whole-model passes miss the TLB constantly on small pages.
void prefer_huge_pages(std::byte* data, Index bytes) {
  constexpr Index huge_page = Index{2} << 20;
  const auto address = static_cast<Index>(reinterpret_cast<std::uintptr_t>(data));
  const Index skipped = round_up(address, huge_page) - address;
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

DeviceBuffer::DeviceBuffer(const std::string& label, Index bytes) {
  using View = Kokkos::View<unsigned char*, DeviceMemory>;
  try {
    auto view =
        std::make_shared<View>(Kokkos::view_alloc(Kokkos::WithoutInitializing, label), bytes);
    data_ = reinterpret_cast<std::byte*>(view->data());
    view_ = std::move(view);
  } catch (const std::exception&) {
    throw Error("out of memory: cannot allocate " + std::to_string(bytes >> 20) + " MiB for " +
                label);
  }
  if (Device::shares_host_memory()) prefer_huge_pages(data_, bytes);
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

void copy_bytes(const ExecSpace& space, const void* source, void* device, Index bytes) {
  Kokkos::deep_copy(space.instance, bytes_at<DeviceMemory>(device, bytes),
                    bytes_at<DeviceMemory>(source, bytes));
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
