#include "app/terminal/stop_signals.hpp"

#include <array>
#include <atomic>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <mutex>

#include "app/terminal/console.hpp"
#include "parallel/comm/launcher.hpp"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;

struct StopSignal {
  int number;
  const char* name;
  bool may_be_ignored = false;  ///< As `nohup`, and a script's `&`, ask.
};

// Schedulers warn of a time limit with USR1, USR2 or XCPU.
constexpr std::array stop_signals{
    StopSignal{SIGUSR1, "SIGUSR1"},     StopSignal{SIGUSR2, "SIGUSR2"},
    StopSignal{SIGXCPU, "SIGXCPU"},     StopSignal{SIGTERM, "SIGTERM"},
    StopSignal{SIGINT, "SIGINT", true}, StopSignal{SIGHUP, "SIGHUP", true}};

const Clock::time_point process_start = Clock::now();
std::atomic<double> limit_seconds = INFINITY;
std::atomic<int> received_signal = 0;
std::atomic<double> first_interrupt = INFINITY;
std::atomic<bool> requested = false;
std::mutex stop_cause_mutex;
std::string stop_cause;

double seconds_running() {
  return std::chrono::duration<double>(Clock::now() - process_start).count();
}

void end_on_second_interrupt() {
  // A program such as `timeout` sends one signal twice: to its child, and to its process group.
  constexpr double echo_seconds = 0.02;
  const double now = seconds_running();
  double first = INFINITY;
  if (first_interrupt.compare_exchange_strong(first, now) || now < first + echo_seconds) return;
  std::signal(SIGINT, SIG_DFL);
  std::raise(SIGINT);
}

void note_signal(int number, siginfo_t* origin, void* /*context*/) {
  received_signal = number;
  if (number == SIGINT) end_on_second_interrupt();
  if (number == SIGTERM) Launcher::note_termination(origin->si_pid);
}

bool is_out_of_time() { return seconds_running() >= limit_seconds; }

}  // namespace

void catch_stop_signals() {
  Launcher::ask_for_time();
  struct sigaction action {};
  action.sa_sigaction = note_signal;
  action.sa_flags = SA_RESTART | SA_SIGINFO;
  for (const StopSignal& each : stop_signals) {
    struct sigaction inherited {};
    sigaction(each.number, nullptr, &inherited);
    if (each.may_be_ignored && inherited.sa_handler == SIG_IGN) continue;
    sigaction(each.number, &action, nullptr);
  }
}

void stop_after(std::chrono::duration<double> limit) { limit_seconds = limit.count(); }

void request_stop() {
  requested = true;
  const char* rank = std::getenv("PMIX_RANK");
  if (received_signal == SIGINT && (rank == nullptr || rank == std::string_view("0"))) {
    say("stopping with a save; a second Ctrl-C ends the job without one");
  }
}

void stop_because_of(const std::string& cause) {
  const std::lock_guard lock(stop_cause_mutex);
  stop_cause = cause;
  requested = true;
}

bool wants_to_stop() {
  return received_signal != 0 || requested || is_out_of_time() || Launcher::has_hung_up();
}

void throw_if_stopping() {
  if (wants_to_stop()) throw Error("stopped by " + stop_reason(), ExitCode::stopped);
}

std::string stop_reason() {
  if (const std::lock_guard lock(stop_cause_mutex); !stop_cause.empty()) return stop_cause;
  for (const StopSignal& each : stop_signals) {
    if (each.number == received_signal) return each.name;
  }
  if (Launcher::has_hung_up()) return "the closing of the terminal";
  return is_out_of_time() ? "--time-limit" : "a signal or time limit on another rank";
}

}  // namespace lockstep
