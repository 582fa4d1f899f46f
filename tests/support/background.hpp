#pragma once

#include <sys/types.h>

#include "tests/support/program.hpp"

namespace lockstep::test {

/// The program on some ranks, running beside the test. What is left of it is killed at the end.
class Background {
 public:
  /// A `terminal` becomes its input, and controls its session.
  Background(int ranks, const Words& arguments, const Words& environment = {},
             const Path& terminal = {});
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background();

  /// Waits until `condition` holds, and says so; false if the job ends first.
  bool await(const std::function<bool()>& condition);
  /// Until it has printed this many steps.
  bool await_steps(Index count);
  /// Waits until the rank has a process.
  void signal(int rank, int number);
  void signal_launcher(int number) const;
  /// Waits until no rank is left, whether or not the launcher is.
  void await_end_of_ranks() const;
  /// Waits for the end. A job that a signal ends has 128 and its number as the exit code.
  Outcome finish();
  /// Kills all ranks and their launcher.
  void kill_all();

 private:
  bool has_ended();
  pid_t process_of(int rank) const;

  Scratch scratch_;
  int ranks_;
  pid_t launcher_ = 0;
  std::optional<int> exit_code_;
};

}  // namespace lockstep::test
