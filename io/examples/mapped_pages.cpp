#include "io/examples/mapped_pages.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <cerrno>
#include <csignal>
#include <mutex>
#include <system_error>

#include "model/core/errors.hpp"

namespace lockstep {
namespace {

/// The handler walks a list of these without a lock, so they are used again and never freed.
struct GuardedPages {
  GuardedPages* next = nullptr;
  std::atomic<char*> start = nullptr;  ///< Null while it is free.
  std::atomic<Index> bytes = 0;
  std::atomic<std::atomic<bool>*> has_faulted = nullptr;
};

std::atomic<GuardedPages*> all_guarded_pages = nullptr;
struct sigaction earlier_bus_action;

void replace_lost_pages(int number, siginfo_t* fault, void* /*context*/) {
  const auto* address = static_cast<const char*>(fault->si_addr);
  for (const GuardedPages* pages = all_guarded_pages; pages != nullptr; pages = pages->next) {
    char* start = pages->start;
    if (start == nullptr || address < start || address >= start + pages->bytes) continue;
    *pages->has_faulted = true;
    constexpr int zeros = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE;
    if (mmap(start, pages->bytes, PROT_READ, zeros, -1, 0) != MAP_FAILED) return;
  }
  sigaction(number, &earlier_bus_action, nullptr);
  std::raise(number);
}

GuardedPages& guard_pages(char* start, const WatchedFile& watched) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  GuardedPages* pages = all_guarded_pages;
  if (pages == nullptr) {
    struct sigaction action {};
    action.sa_sigaction = replace_lost_pages;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &earlier_bus_action);
  }
  while (pages != nullptr && pages->start != nullptr) pages = pages->next;
  if (pages == nullptr) all_guarded_pages = pages = new GuardedPages{all_guarded_pages};
  pages->bytes = watched.bytes;
  pages->has_faulted = watched.has_faulted.get();
  pages->start = start;
  return *pages;
}

}  // namespace

std::shared_ptr<const char> map_pages(const File& file, const WatchedFile& watched) {
  void* mapped = mmap(nullptr, watched.bytes, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (mapped == MAP_FAILED) {
    throw InputError(fmt::format("cannot map {}: {}", file.path().string(),
                                 std::generic_category().message(errno)));
  }
  char* start = static_cast<char*>(mapped);
  return {start, [pages = &guard_pages(start, watched), watched](char* own) {
            pages->start = nullptr;
            munmap(own, watched.bytes);
          }};
}

}  // namespace lockstep
