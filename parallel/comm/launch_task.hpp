#pragma once

#include <span>
#include <string>

namespace lockstep {

/// What the launcher that started this process, of any MPI or scheduler, says in the environment.
struct LaunchTask {
  std::string launcher;  ///< In words; empty if there is none.
  int number = 0;
  int count = 1;  ///< Of all tasks; 0 if the launcher does not say.

  static LaunchTask of_this_process();

  bool may_have_siblings() const { return count != 1; }
  /// The same for all tasks of a launch and, as far as launchers tell, for no others.
  static std::string launch_name();
  /// Whether mpirun itself gave this very command line to an earlier task of this node. That one's
  /// exit code then reaches the user as mpirun's, and nobody sees this one's.
  static bool repeats_earlier_task(std::span<const std::string> command_line);
};

}  // namespace lockstep
