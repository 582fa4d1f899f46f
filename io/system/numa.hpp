#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/system/file.hpp"

namespace lockstep {

/// Where a PCI device is attached. Virtual machines often do not say.
struct DeviceLocality {
  std::optional<int> numa_node;
  std::vector<int> processors;

  static DeviceLocality of(const std::string& pci_address,
                           const Path& devices = "/sys/bus/pci/devices");
};

/// Ascending numbers in the form of Linux's lists: 0-3,8.
std::string as_ranges(const std::vector<int>& numbers);

/// Has this thread, and those that it starts, take memory from the node while it has any. It leaves
/// a policy alone that the launcher has set, and says whether it set one.
bool prefer_memory_of(int numa_node);

}  // namespace lockstep
