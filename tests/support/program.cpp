#include "tests/support/program.hpp"

#include <sys/wait.h>

#include <cstdlib>
#include <sstream>

namespace lockstep::test {
namespace {

std::string for_shell(const std::string& word) {
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return quoted + "'";
}

}  // namespace

std::vector<Json> Outcome::results() const { return without_measurements(parse_lines(output)); }

Outcome run(const Words& command) {
  const Scratch scratch;
  std::string line = "timeout --kill-after 5 200";
  for (const std::string& word : command) line += " " + for_shell(word);
  line += " </dev/null >" + for_shell(scratch / "out") + " 2>" + for_shell(scratch / "err");
  const int status = std::system(line.c_str());
  return {WEXITSTATUS(status), read_bytes(scratch / "out"), read_bytes(scratch / "err")};
}

Words program(int ranks) {
  if (ranks == 1) return {LOCKSTEP_PROGRAM};
  return {LOCKSTEP_MPIEXEC, "-n", std::to_string(ranks), LOCKSTEP_PROGRAM};
}

Outcome succeed(int ranks, const Words& arguments) {
  Outcome outcome = run(program(ranks) + arguments);
  EXPECT_EQ(outcome.exit_code, 0) << outcome.messages;
  return outcome;
}

std::string error_of(const Outcome& outcome, int exit_code) {
  EXPECT_EQ(outcome.exit_code, exit_code) << outcome.messages;
  Words errors;
  std::istringstream lines(outcome.messages);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("lockstep: error")) errors.push_back(line);
  }
  EXPECT_EQ(errors.size(), 1U) << outcome.messages;
  return errors.empty() ? "" : errors.front();
}

}  // namespace lockstep::test
