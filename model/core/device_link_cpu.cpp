// Access to device memory that is the host's own. Kernels are complete when their launch returns.
#include "model/core/device_link.hpp"
#include "model/core/gpus.hpp"
#include "model/core/kokkos.hpp"

namespace lockstep {

bool Device::shares_host_memory() { return true; }

void fence(const ExecSpace& space) { space.instance.fence(); }

std::function<void()> mark_kernels(const ExecSpace& space) {
  fence(space);
  return [] {};
}

// Kokkos would fill byte by byte.
void fill_bytes(const ExecSpace& space, void* device, Index bytes, unsigned char value) {
  constexpr Index piece = Index{1} << 18;
  auto* data = static_cast<unsigned char*>(device);
  for_each_index(space, "fill_bytes", ceil_div(bytes, piece), [=](Index index) {
    const Index left = bytes - index * piece;
    memset(data + index * piece, value, left < piece ? left : piece);
  });
}

void upload_bytes(const ExecSpace& space, const void* host, void* device, Index bytes) {
  fence(space);
  if (bytes > 0) memcpy(device, host, bytes);
}

void download_bytes(const ExecSpace& space, const void* device, void* host, Index bytes) {
  upload_bytes(space, device, host, bytes);
}

DeviceLink::DeviceLink() = default;

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): a GPU's link has state
void DeviceLink::copy(const void* from, void* to, Index bytes) const { memcpy(to, from, bytes); }

// NOLINTNEXTLINE(readability-convert-member-functions-to-static)
void DeviceLink::fill(void* device, Index bytes, unsigned char value) const {
  memset(device, value, bytes);
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static)
void DeviceLink::run_kernels(const std::function<void(CUstream_st*)>& launch) const {
  launch(nullptr);
}

std::optional<Index> free_device_memory() { return std::nullopt; }

std::optional<int> built_architecture() { return std::nullopt; }

std::vector<Gpu> visible_gpus() { return {}; }

}  // namespace lockstep
