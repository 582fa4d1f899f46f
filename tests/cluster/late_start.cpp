// Preloaded before PMIx, it keeps rank 0 in MPI_Init: that rank learns a second late that MPI's
// first fence, the exchange of addresses, is over.
#include <dlfcn.h>

#include <chrono>
#include <cstdlib>
#include <iostream>
#include <string_view>
#include <thread>
#include <utility>

namespace {

using FenceDone = void(int status, void* own);

struct Waiter {
  FenceDone* done;
  void* own;
};

// On a thread of its own, since PMIx must keep serving the late rank.
void tell_late(int status, void* waiter) {
  std::thread([status, late = *static_cast<Waiter*>(waiter)] {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    late.done(status, late.own);
  }).detach();
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): PMIx's name
extern "C" int PMIx_Fence_nb(const void* ranks, std::size_t rank_count, const void* flags,
                             std::size_t flag_count, FenceDone* done, void* own) {
  auto* start_fence = reinterpret_cast<decltype(&PMIx_Fence_nb)>(dlsym(RTLD_NEXT, __func__));
  const char* rank = std::getenv("PMIX_RANK");
  static bool is_first = true;
  if (!std::exchange(is_first, false) || rank == nullptr || rank != std::string_view("0")) {
    return start_fence(ranks, rank_count, flags, flag_count, done, own);
  }
  static Waiter waiter{done, own};
  std::cerr << "rank 0 starts late\n";
  return start_fence(ranks, rank_count, flags, flag_count, tell_late, &waiter);
}
