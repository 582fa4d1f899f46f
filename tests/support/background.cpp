#include "tests/support/background.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

namespace lockstep::test {

Background::Background(int ranks, const Words& arguments, const Words& environment,
                       const Path& terminal)
    : ranks_(ranks) {
  // mpirun would give the other ranks of a failed job seconds to end, and litter after a kill.
  Words command{"env", "OMPI_MCA_odls_base_sigkill_timeout=0",
                "OMPI_MCA_orte_tmpdir_base=" + (scratch_ / "").string(),
                "OMPI_MCA_btl_vader_backing_directory=" + (scratch_ / "").string()};
  command = command + environment;
  if (ranks > 1) command = command + Words{LOCKSTEP_MPIEXEC, "-n", std::to_string(ranks)};
  const char* note_process = R"(echo $$ >"$0${PMIX_RANK:-0}"; exec "$@")";
  command = command + Words{"sh", "-c", note_process, scratch_ / "rank"} + program() + arguments;
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, 0, terminal.empty() ? "/dev/null" : terminal.c_str(),
                                   O_RDWR, 0);
  posix_spawn_file_actions_addopen(&files, 1, scratch_.write("out", "").c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&files, 2, scratch_.write("err", "").c_str(), O_WRONLY, 0);
  // The tests themselves may run under nohup, or in the background of a script.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t all;
  sigfillset(&all);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes, terminal.empty()
                                            ? POSIX_SPAWN_SETSIGDEF
                                            : POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSID);
  const int status = posix_spawnp(&launcher_, "env", &files, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (status != 0) throw Error("cannot start the program");
}

Background::~Background() {
  kill_all();
  if (!has_ended()) waitpid(launcher_, nullptr, 0);
}

void Background::kill_all() {
  if (has_ended()) return;
  kill(launcher_, SIGKILL);
  for (int rank = 0; rank < ranks_; ++rank) {
    if (const pid_t process = process_of(rank); process > 0) kill(process, SIGKILL);
  }
}

bool Background::has_ended() {
  int status = 0;
  if (!exit_code_ && waitpid(launcher_, &status, WNOHANG) == launcher_) {
    exit_code_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return exit_code_.has_value();
}

pid_t Background::process_of(int rank) const {
  const Path note = scratch_ / ("rank" + std::to_string(rank));
  return is_present(note) ? std::atoi(read_bytes(note).c_str()) : 0;
}

bool Background::await(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(200);
  while (!has_ended()) {
    if (condition()) return true;
    if (std::chrono::steady_clock::now() > deadline) {
      throw Error("the job hangs: " + read_bytes(scratch_ / "err"));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return false;
}

bool Background::await_steps(Index count) {
  return await([&] { return std::ranges::count(read_bytes(scratch_ / "out"), '\n') >= count; });
}

void Background::signal(int rank, int number) {
  if (await([&] { return process_of(rank) > 0; })) kill(process_of(rank), number);
}

void Background::signal_launcher(int number) const { kill(launcher_, number); }

void Background::await_end_of_ranks() const {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(200);
  for (int rank = 0; rank < ranks_; ++rank) {
    const pid_t process = process_of(rank);
    // A process that has ended has no program, also before it is reaped.
    for (std::error_code gone; exists(Path("/proc") / std::to_string(process) / "exe", gone);) {
      if (std::chrono::steady_clock::now() > deadline) {
        kill(process, SIGKILL);
        throw Error("a rank does not end");
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
}

Outcome Background::finish() {
  await([] { return false; });
  return {exit_code_.value(), read_bytes(scratch_ / "out"), read_bytes(scratch_ / "err")};
}

}  // namespace lockstep::test
