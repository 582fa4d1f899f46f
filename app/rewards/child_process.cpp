#include "app/rewards/child_process.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <system_error>
#include <thread>
#include <utility>

#include "io/system/file.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

void close_end(int& end) {
  if (end >= 0) close(std::exchange(end, -1));
}

/// With a launcher's variables, a program that loads MPI would take itself for one of our ranks.
/// And one that runs sampled code must not hold the credentials of the tracking server.
std::vector<std::string> environment_for_child() {
  constexpr std::array withheld{
      "OMPI_",           "ORTE_", "PRTE_", "PMIX_", "PMI_", "SLURM_PMI", "PYTHONUNBUFFERED=",
      "MLFLOW_TRACKING_"};
  std::vector<std::string> variables{"PYTHONUNBUFFERED=1"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    const auto is_start = [&](const char* start) { return variable.starts_with(start); };
    if (std::ranges::none_of(withheld, is_start)) variables.emplace_back(variable);
  }
  return variables;
}

std::vector<char*> as_null_terminated(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

/// Libraries leave theirs open across an exec, and `closefrom` needs a newer glibc than clusters
/// have.
std::vector<int> other_open_descriptors() {
  std::vector<int> descriptors;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int descriptor = std::stoi(entry.path().filename());
    if (descriptor > STDERR_FILENO) descriptors.push_back(descriptor);
  }
  return descriptors;
}

std::string advice_on_start(const std::string& program, int error) {
  std::error_code unreadable;
  if (!is_regular_file(Path(program), unreadable)) return "";
  if (error == ENOENT && program.find('/') == std::string::npos)
    return "; a program in this folder is written ./" + program;
  return "; a script needs its interpreter before it, or else a #! line and chmod +x";
}

/// Closes the end once its pipe has no writer.
bool read_ready_bytes(int& end, std::string& text) {
  std::array<char, 1 << 16> bytes;
  const ssize_t count = read(end, bytes.data(), bytes.size());
  if (count == 0) close_end(end);
  if (count > 0) text.append(bytes.data(), count);
  return count > 0;
}

}  // namespace

ChildProcess::Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    throw Error("cannot open a pipe: " + std::generic_category().message(errno));
  reader = ends[0];
  writer = ends[1];
}

ChildProcess::Pipe::~Pipe() {
  close_end(reader);
  close_end(writer);
}

ChildProcess::ChildProcess(std::vector<std::string> words) {
  spawn(words);
  tie_to_this_process();
  close_end(output_.writer);
  close_end(errors_.writer);
  for (const int end : {input_.writer, output_.reader, errors_.reader})
    fcntl(end, F_SETFL, O_NONBLOCK);
}

void ChildProcess::spawn(std::vector<std::string>& words) {
  std::vector<std::string> variables = environment_for_child();
  const std::vector<int> others = other_open_descriptors();
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, input_.reader, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, output_.writer, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, errors_.writer, STDERR_FILENO);
  for (const int descriptor : others) posix_spawn_file_actions_addclose(&files, descriptor);

  // It starts as from a shell, and not with the signals that this process ignores or blocks.
  sigset_t all;
  sigset_t none;
  sigfillset(&all);
  sigemptyset(&none);
  posix_spawnattr_t settings;
  posix_spawnattr_init(&settings);
  posix_spawnattr_setsigdefault(&settings, &all);
  posix_spawnattr_setsigmask(&settings, &none);
  posix_spawnattr_setflags(&settings,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
  const std::string& program = words.at(0);
  const int error =
      posix_spawnp(&id_, program.c_str(), &files, &settings, as_null_terminated(words).data(),
                   as_null_terminated(variables).data());
  posix_spawnattr_destroy(&settings);
  posix_spawn_file_actions_destroy(&files);
  if (error == 0) return;
  throw InputError(fmt::format("cannot start '{}': {}{}", program,
                               std::generic_category().message(error),
                               advice_on_start(program, error)));
}

// An abort or a kill runs no destructor, but it closes our files. When one end of a pipe closes,
// Linux signals the owner of the other end, which here is the child's group, with SIGKILL.
void ChildProcess::tie_to_this_process() const {
  for (const int end : {tether_.reader, tether_.writer}) {
    fcntl(end, F_SETOWN, -id_);
    fcntl(end, F_SETSIG, SIGKILL);
    fcntl(end, F_SETFL, O_ASYNC);
  }
}

ChildProcess::~ChildProcess() {
  close_end(input_.writer);
  for (int waits = 0; waits < 200 && !ending(); ++waits)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  kill_group();
  waitpid(id_, nullptr, 0);
}

void ChildProcess::kill_group() const {
  kill(-id_, SIGKILL);
  kill(id_, SIGKILL);  // It may have left the group.
}

std::optional<ChildProcess::Ending> ChildProcess::ending() const {
  // It stays a zombie, so that no other process can get its id before `kill_group`.
  siginfo_t state{};
  if (waitid(P_PID, id_, &state, WEXITED | WNOHANG | WNOWAIT) != 0 || state.si_pid == 0)
    return std::nullopt;
  return Ending{state.si_code != CLD_EXITED, state.si_status};
}

bool ChildProcess::exchange(std::string_view& input, std::string& output, std::string& errors,
                            std::chrono::milliseconds patience) {
  std::array<pollfd, 3> ends{{{input.empty() ? -1 : input_.writer, POLLOUT, 0},
                              {output_.reader, POLLIN, 0},
                              {errors_.reader, POLLIN, 0}}};
  if (poll(ends.data(), ends.size(), static_cast<int>(patience.count())) <= 0) return false;
  if (ends[0].revents != 0)
    input.remove_prefix(std::max<ssize_t>(write(input_.writer, input.data(), input.size()), 0));
  const bool has_output = ends[1].revents != 0 && read_ready_bytes(output_.reader, output);
  const bool has_errors = ends[2].revents != 0 && read_ready_bytes(errors_.reader, errors);
  return has_output || has_errors;
}

}  // namespace lockstep
