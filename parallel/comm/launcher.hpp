#pragma once

#include <sys/types.h>

#include <thread>

namespace lockstep {

/// Gets ranks the time for a step and a save, which Open MPI's `mpirun` does not give them.
///
/// On Ctrl-C it sends TERM, and KILL within a second. So the first rank of each node suspends the
/// process that sent that TERM, until this object ends. When its terminal closes, `mpirun` may exit
/// at once instead, and MPI would end the ranks that it leaves. They stay, and are asked to stop.
///
/// There is one at a time, made after MPI has started. It does nothing under another launcher, or
/// before `ask_for_time`.
class Launcher {
 public:
  static void ask_for_time();
  /// For the handler of TERM.
  static void note_termination(pid_t sender);
  /// Whether it has gone with its terminal.
  static bool has_hung_up();

  Launcher();
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  ~Launcher();

  /// Lets it kill the ranks, as it must once they cannot save together.
  void let_go() const;

 private:
  std::thread holder_;
};

}  // namespace lockstep
