#pragma once

#include <stdexcept>
#include <string>

namespace lockstep {

enum class ExitCode { done = 0, failed = 1, bad_input = 2, diverged = 3, stopped = 75 };

/// A failure whose message is written for the user, with the exit code that it leads to.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, ExitCode code = ExitCode::failed)
      : std::runtime_error(message), code_(code) {}
  ExitCode code() const { return code_; }

 private:
  ExitCode code_;
};

/// An option, file or value that the user has to correct.
class InputError : public Error {
 public:
  explicit InputError(const std::string& message) : Error(message, ExitCode::bad_input) {}
};

/// Runs `action` and puts `place`, such as a file and line, before any input error from it.
template <class Action>
auto in_context(const std::string& place, const Action& action) {
  try {
    return action();
  } catch (const InputError& error) {
    throw InputError(place + ": " + error.what());
  }
}

}  // namespace lockstep
