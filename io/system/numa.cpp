#include "io/system/numa.hpp"

#include <fmt/core.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>

namespace lockstep {

DeviceLocality DeviceLocality::of(const std::string& pci_address, const Path& devices) {
  DeviceLocality found;
  int node = -1;
  if (std::ifstream(devices / pci_address / "numa_node") >> node && node >= 0) {
    found.numa_node = node;
  }
  std::ifstream list(devices / pci_address / "local_cpulist");
  for (int first = 0; list >> first; list.ignore()) {
    int last = first;
    if (list.peek() == '-') list.ignore() >> last;
    for (int id = first; id <= last; ++id) found.processors.push_back(id);
  }
  return found;
}

std::string as_ranges(const std::vector<int>& numbers) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ",", numbers[first]);
    if (last > first) text += fmt::format("-{}", numbers[last]);
  }
  return text;
}

// Two system calls do not justify a dependency on libnuma.
bool prefer_memory_of(int numa_node) {
  int policy = MPOL_DEFAULT;
  syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, nullptr, 0UL);
  if (policy != MPOL_DEFAULT) return false;
  constexpr unsigned long word_bits = 64;
  std::vector<unsigned long> nodes(numa_node / word_bits + 1);
  nodes.back() = 1UL << (numa_node % word_bits);
  return syscall(SYS_set_mempolicy, MPOL_PREFERRED, nodes.data(), nodes.size() * word_bits + 1) ==
         0;
}

}  // namespace lockstep
