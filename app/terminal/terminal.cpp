#include "app/terminal/terminal.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>

namespace lockstep {
namespace {

std::atomic<bool> is_for_people = false;

constexpr const char* rank_variable = "OMPI_COMM_WORLD_SIZE";

bool is_under_mpirun() { return std::getenv(rank_variable) != nullptr; }

std::string file_of(pid_t process, int descriptor) {
  std::error_code unreadable;
  return std::filesystem::read_symlink(fmt::format("/proc/{}/fd/{}", process, descriptor),
                                       unreadable);
}

/// What follows `start` in the first of a process's entries that has it.
std::optional<std::string> entry_of(pid_t process, const char* file, char separator,
                                    std::string_view start) {
  std::ifstream entries(fmt::format("/proc/{}/{}", process, file));
  for (std::string entry; std::getline(entries, entry, separator);) {
    if (entry.starts_with(start)) return entry.substr(start.size());
  }
  return std::nullopt;
}

/// mpirun gives each rank a pipe or a terminal of its own, whatever it writes to itself. A wrapper
/// between the two may pass that on, or redirect it.
std::string final_output(int descriptor) {
  std::string own = file_of(getpid(), descriptor);
  if (!own.starts_with("/dev/pts/") && !own.starts_with("pipe:")) return own;
  pid_t parent = getppid();
  while (entry_of(parent, "environ", '\0', rank_variable)) {
    if (file_of(parent, descriptor) != own) return own;
    parent = std::stoi(entry_of(parent, "status", '\n', "PPid:").value_or("0"));
  }
  return file_of(parent, descriptor);
}

}  // namespace

bool is_terminal(int descriptor) {
  if (!is_under_mpirun()) return isatty(descriptor) == 1;
  const std::string output = final_output(descriptor);
  return output.starts_with("/dev/pts/") || output.starts_with("/dev/tty");
}

std::size_t terminal_columns() {
  static const int terminal =
      is_under_mpirun() && is_terminal(STDERR_FILENO)
          ? open(final_output(STDERR_FILENO).c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC)
          : STDERR_FILENO;
  winsize size{};
  return ioctl(terminal, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

bool prints_for_people() { return is_for_people; }

void print_for_people() { is_for_people = true; }

}  // namespace lockstep
