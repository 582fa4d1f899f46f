#pragma once

#include "tests/support/files.hpp"

namespace lockstep::test {

struct Outcome {
  int exit_code = 0;
  std::string output;
  std::string messages;

  /// The lines of JSON on standard output, less their measurements.
  std::vector<Json> results() const;
};

/// Runs any command, under a time limit that turns a hang into a failure.
Outcome run(const Words& command);

/// The words that start the built program on this many ranks.
Words program(int ranks = 1);

/// Runs the program and expects it to succeed.
Outcome succeed(int ranks, const Words& arguments);

/// Expects this exit code and exactly one error message, which it returns.
std::string error_of(const Outcome& outcome, int exit_code);

}  // namespace lockstep::test
