#include "parallel/comm/pmix.hpp"

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

namespace lockstep::pmix {
namespace {

// PMIx's standard fixes these values and types. An MPI with its own PMIx installs no header of it.
constexpr int success = 0;
constexpr int action_complete = -334;
constexpr std::array lost_connection{-61, -101};  // Since version 4, and before.

/// A `pmix_info_t` that holds `true`.
struct Flag {
  std::array<char, 512> key{};
  std::uint32_t directives = 0;
  alignas(8) std::uint16_t type = 1;
  alignas(8) std::array<bool, 24> value{true};
};

using Finish = void(int status, void* results, std::size_t count, void* then, void* own,
                    void* event);
using Handler = void(std::size_t id, int status, const void* source, void* details,
                     std::size_t detail_count, void* results, std::size_t result_count,
                     Finish* finish, void* event);
using Register = int(const int* codes, std::size_t code_count, void* details,
                     std::size_t detail_count, Handler* handler, void* then, void* own);
using Done = void(int status, void* own);
using StartFence = int(const void* ranks, std::size_t rank_count, const Flag* flags,
                       std::size_t flag_count, Done* done, void* own);

template <class Function>
Function* loaded_function(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

}  // namespace

void on_lost_launcher(bool (*stays)()) {
  auto* add_handler = loaded_function<Register>("PMIx_Register_event_handler");
  if (add_handler == nullptr) return;
  // PMIx passes a handler nothing of its own.
  static bool (*process_stays)() = nullptr;
  process_stays = stays;
  Handler* on_loss = [](std::size_t, int, const void*, void*, std::size_t, void*, std::size_t,
                        Finish* finish, void* event) {
    finish(process_stays() ? action_complete : success, nullptr, 0, nullptr, nullptr, event);
  };
  add_handler(lost_connection.data(), lost_connection.size(), nullptr, 0, on_loss, nullptr,
              nullptr);
}

void fence_with_data(const std::function<void()>& while_waiting) {
  auto* start_fence = loaded_function<StartFence>("PMIx_Fence_nb");
  if (start_fence == nullptr) return;
  const Flag collects_data{.key = {"pmix.collect"}};
  std::atomic<bool> is_over = false;
  // A fence fails when a rank or the launcher has gone, which is for MPI to report.
  Done* note_end = [](int, void* own) { *static_cast<std::atomic<bool>*>(own) = true; };
  if (start_fence(nullptr, 0, &collects_data, 1, note_end, &is_over) != success) return;
  while (!is_over) {
    while_waiting();
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

}  // namespace lockstep::pmix
