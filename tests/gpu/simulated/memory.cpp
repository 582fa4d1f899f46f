// Device memory, which a protection key hides from the host's threads.
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

#include "tests/gpu/simulated/simulation.hpp"

namespace lockstep::simulated {
namespace {

std::mutex mutex;
std::map<const char*, Index, std::greater<>> sizes;

int protection_key() {
  static const int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
  return key;
}

}  // namespace

void require(bool holds, const std::string& otherwise) {
  if (holds) return;
  std::fprintf(stderr, "simulated GPU: %s\n", otherwise.c_str());
  std::abort();
}

bool allow_device_access(bool allowed) {
  return protection_key() >= 0 &&
         pkey_set(protection_key(), allowed ? 0 : PKEY_DISABLE_ACCESS) == 0;
}

void* allocate_device_memory(Index bytes) {
  constexpr int access = PROT_READ | PROT_WRITE;
  ++counts.allocations;
  void* address = mmap(nullptr, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(address != MAP_FAILED, "out of memory");
  if (protection_key() >= 0) pkey_mprotect(address, bytes, access, protection_key());
  const std::lock_guard lock(mutex);
  sizes[static_cast<char*>(address)] = bytes;
  return address;
}

void free_device_memory(void* address) {
  const std::lock_guard lock(mutex);
  munmap(address, sizes.extract(static_cast<char*>(address)).mapped());
}

bool is_device_memory(const void* address, Index bytes) {
  const std::lock_guard lock(mutex);
  const auto* first = static_cast<const char*>(address);
  const auto found = sizes.lower_bound(first);
  return found != sizes.end() && first + bytes <= found->first + found->second;
}

}  // namespace lockstep::simulated
