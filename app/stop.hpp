#pragma once

#include <chrono>
#include <string>

#include "model/core/errors.hpp"

/// Whether this process has been asked to stop. Ranks learn it at different times, so they must
/// agree before they act on it.
namespace lockstep {

/// Makes USR1 and TERM such requests, however often they come.
void catch_stop_signals();
/// Counted from the start of the process.
void stop_after(std::chrono::duration<double> limit);
/// On behalf of another rank.
void request_stop();

bool wants_to_stop();
/// For long work that runs inside `Communicator::together`.
void throw_if_stopping();
/// Such as "SIGTERM".
std::string stop_reason();

}  // namespace lockstep
