#include "app/stop.hpp"

#include <atomic>
#include <cmath>
#include <csignal>

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;

const Clock::time_point process_start = Clock::now();
std::atomic<double> limit_seconds = INFINITY;
std::atomic<int> received_signal = 0;
std::atomic<bool> requested = false;

void note_signal(int number) { received_signal = number; }

bool is_out_of_time() {
  return std::chrono::duration<double>(Clock::now() - process_start).count() >= limit_seconds;
}

}  // namespace

void catch_stop_signals() {
  struct sigaction action {};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGUSR1, SIGTERM}) sigaction(number, &action, nullptr);
}

void stop_after(std::chrono::duration<double> limit) { limit_seconds = limit.count(); }

void request_stop() { requested = true; }

bool wants_to_stop() { return received_signal != 0 || requested || is_out_of_time(); }

void throw_if_stopping() {
  if (wants_to_stop()) throw Error("stopped by " + stop_reason(), ExitCode::stopped);
}

std::string stop_reason() {
  if (received_signal != 0) return received_signal == SIGTERM ? "SIGTERM" : "SIGUSR1";
  return is_out_of_time() ? "--time-limit" : "a signal or time limit on another rank";
}

}  // namespace lockstep
