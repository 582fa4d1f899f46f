#include "model/core/device_link.hpp"

namespace lockstep {

DeviceLink::DeviceLink() = default;

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): a GPU's link has state
void DeviceLink::copy(const void* from, void* to, Index bytes) const { memcpy(to, from, bytes); }

// NOLINTNEXTLINE(readability-convert-member-functions-to-static)
void DeviceLink::fill(void* device, Index bytes, unsigned char value) const {
  memset(device, value, bytes);
}

std::optional<Index> free_device_memory() { return std::nullopt; }

}  // namespace lockstep
