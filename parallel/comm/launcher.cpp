#include "parallel/comm/launcher.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <semaphore.h>
#include <spawn.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <string>

#include "model/core/processors.hpp"
#include "parallel/comm/pmix.hpp"

namespace lockstep {
namespace {

/// Signal handlers and PMIx call plain functions, so this is the process's.
struct LauncherNews {
  bool needs_time = false;
  sem_t changed{};
  std::atomic<pid_t> terminator = 0;
  std::atomic<bool> is_let_go = false;
  std::atomic<bool> has_hung_up = false;
} launcher_news;

bool has_controlling_terminal() {
  const int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  return terminal >= 0 && close(terminal) == 0;
}

/// A launcher that was killed, or got a second Ctrl-C, still takes the ranks with it.
void outlive_a_hangup() {
  if (!has_controlling_terminal()) return;
  pmix::on_lost_launcher([] { return launcher_news.has_hung_up = !has_controlling_terminal(); });
}

/// `mpirun` itself, or its daemon on another node.
bool is_open_mpi_launcher(pid_t process) {
  std::array<char, PATH_MAX> link{};
  if (readlink(fmt::format("/proc/{}/exe", process).c_str(), link.data(), link.size() - 1) < 0) {
    return false;
  }
  const std::string_view path = link.data();
  const std::string_view program = path.substr(path.rfind('/') + 1);
  return program.starts_with("orte") || program.starts_with("prte");
}

/// Past the launcher, which forwards nothing now.
void tell_terminal_of(pid_t launcher, std::string_view message) {
  sigset_t background_output;
  sigemptyset(&background_output);
  sigaddset(&background_output, SIGTTOU);
  pthread_sigmask(SIG_BLOCK, &background_output, nullptr);
  const int stream = open(fmt::format("/proc/{}/fd/2", launcher).c_str(),
                          O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
  if (stream < 0) return;
  if (isatty(stream) == 1) dprintf(stream, "\r\x1b[Klockstep: %s\n", std::string(message).c_str());
  close(stream);
}

/// The launcher reads no output either, and a rank must not wait for it. A signal wakes a write
/// that already does.
void stop_waiting_for_output(pthread_t writer) {
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    fcntl(stream, F_SETFL, fcntl(stream, F_GETFL) | O_NONBLOCK);
  }
  pthread_kill(writer, SIGTERM);  // NOLINT(bugprone-bad-signal-to-kill-thread): it is caught
}

void wait_to_let_go() {
  while (!launcher_news.is_let_go) sem_wait(&launcher_news.changed);
}

/// As a debugger does, which the shell does not see, and which the kernel undoes when this thread
/// ends in any way. False where that is not allowed.
bool hold_by_tracing(pid_t launcher) {
  if (ptrace(PTRACE_SEIZE, launcher, nullptr, nullptr) != 0) return false;
  ptrace(PTRACE_INTERRUPT, launcher, nullptr, nullptr);
  tell_terminal_of(launcher, "stopping with a save; Ctrl-C twice more ends the job without one");
  wait_to_let_go();
  return true;
}

/// Through a shell that waits for the end of a pipe, so the launcher goes on even if this process
/// is killed.
void hold_by_signal(pid_t launcher) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return;
  std::string name = "sh";
  std::string option = "-c";
  std::string script =
      fmt::format("trap '' HUP TERM USR1; kill -STOP {0}; read -r _; kill -CONT {0}", launcher);
  const std::array<char*, 4> words{name.data(), option.data(), script.data(), nullptr};
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ends[0], STDIN_FILENO);
  posix_spawnattr_t own_group;
  posix_spawnattr_init(&own_group);
  posix_spawnattr_setflags(&own_group, POSIX_SPAWN_SETPGROUP);
  pid_t shell = 0;
  const bool holds = posix_spawn(&shell, "/bin/sh", &files, &own_group, words.data(), environ) == 0;
  posix_spawnattr_destroy(&own_group);
  posix_spawn_file_actions_destroy(&files);
  close(ends[0]);
  if (holds) {
    tell_terminal_of(launcher,
                     "stopping with a save; mpirun is suspended until then, and ends by itself");
    wait_to_let_go();
  }
  close(ends[1]);
  if (holds) waitpid(shell, nullptr, 0);
}

}  // namespace

void Launcher::ask_for_time() {
  sem_init(&launcher_news.changed, 0, 0);
  launcher_news.needs_time = true;
}

void Launcher::note_termination(pid_t sender) {
  if (sender == getpid()) return;
  launcher_news.terminator = sender;
  sem_post(&launcher_news.changed);
}

bool Launcher::has_hung_up() { return launcher_news.has_hung_up; }

Launcher::Launcher() {
  const char* rank_on_node = std::getenv("OMPI_COMM_WORLD_LOCAL_RANK");
  if (!launcher_news.needs_time || rank_on_node == nullptr) return;
  outlive_a_hangup();
  if (rank_on_node != std::string_view("0")) return;
  holder_ = start_helper_thread([writer = pthread_self()] {
    for (; !launcher_news.is_let_go; sem_wait(&launcher_news.changed)) {
      const pid_t sender = launcher_news.terminator;
      if (!is_open_mpi_launcher(sender)) continue;
      stop_waiting_for_output(writer);
      if (!hold_by_tracing(sender)) hold_by_signal(sender);
      return;
    }
  });
}

Launcher::~Launcher() {
  let_go();
  if (holder_.joinable()) holder_.join();
}

void Launcher::let_go() const {
  if (!holder_.joinable()) return;
  launcher_news.is_let_go = true;
  sem_post(&launcher_news.changed);
}

}  // namespace lockstep
