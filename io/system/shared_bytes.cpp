#include "io/system/shared_bytes.hpp"

#include <fmt/core.h>
#include <sys/shm.h>

#include <algorithm>
#include <cstdint>
#include <sstream>

#include "io/system/host.hpp"

// System V's memory is not bound by the size of /dev/shm, which is 64 MB in a container.
namespace lockstep {
namespace {

std::shared_ptr<char> attach_segment(int id, int flags) {
  void* start = shmat(id, nullptr, flags);
  if (reinterpret_cast<std::intptr_t>(start) == -1) return nullptr;
  return {static_cast<char*>(start), shmdt};
}

/// Another container may have a segment with the same id.
std::string name_of_segment(int id) {
  shmid_ds facts{};
  if (shmctl(id, IPC_STAT, &facts) != 0) return "";
  return fmt::format("{} {} {} {}", id, facts.shm_segsz, facts.shm_cpid, facts.shm_ctime);
}

}  // namespace

SharedBytes::SharedBytes(Index size, bool is_for_others) : size_(size) {
  if (const int id = is_for_others ? shmget(IPC_PRIVATE, size, 0600) : -1; id >= 0) {
    start_ = attach_segment(id, 0);
    shmctl(id, IPC_RMID, nullptr);  // Linux lets others attach to it for as long as it lasts.
    name_ = name_of_segment(id);
  }
  if (start_) return;
  start_ = {static_cast<char*>(operator new(size)), [](char* start) { operator delete(start); }};
}

SharedBytes SharedBytes::of(std::deque<std::string> pieces, bool is_for_others) {
  constexpr Index most_held_twice = Index{1} << 23;
  Index size = 0;
  for (const std::string& piece : pieces) size += std::ssize(piece);
  SharedBytes all(size, is_for_others);
  for (Index done = 0, returned = 0; !pieces.empty(); pieces.pop_front()) {
    std::ranges::copy(pieces.front(), all.bytes().begin() + done);
    done += std::ssize(pieces.front());
    if (done - returned < most_held_twice) continue;
    return_free_memory();
    returned = done;
  }
  return all;
}

std::optional<SharedBytes> SharedBytes::open(const std::string& name) {
  SharedBytes found;
  int id = 0;
  if (!(std::istringstream(name) >> id >> found.size_) || name_of_segment(id) != name) {
    return std::nullopt;
  }
  found.start_ = attach_segment(id, SHM_RDONLY);
  found.name_ = name;
  return found.start_ ? std::optional(found) : std::nullopt;
}

}  // namespace lockstep
