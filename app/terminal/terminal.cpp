#include "app/terminal/terminal.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>

namespace lockstep {
namespace {

std::atomic<bool> is_for_people = false;

bool is_under_mpirun() { return std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr; }

/// mpirun gives each rank a pipe or a terminal of its own, whatever it writes to itself.
std::string final_output(int descriptor) {
  std::error_code unreadable;
  return std::filesystem::read_symlink(
      fmt::format("/proc/{}/fd/{}", is_under_mpirun() ? getppid() : getpid(), descriptor),
      unreadable);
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
