#pragma once

#include <chrono>
#include <string>

#include "model/core/errors.hpp"

/// Whether this process has been asked to stop. Ranks learn it at different times, so they must
/// agree before they act on it.
namespace lockstep {

/// Makes Ctrl-C, a hangup, TERM and the signals of schedulers such requests, however often they
/// come. Only a second Ctrl-C ends the process.
void catch_stop_signals();
/// Counted from the start of the process.
void stop_after(std::chrono::duration<double> limit);
/// On every rank, once any wants to stop.
void request_stop();
/// The `cause` completes "stopped by".
void stop_because_of(const std::string& cause);

bool wants_to_stop();
/// For long work that runs inside `Communicator::together`.
void throw_if_stopping();
/// Such as "SIGTERM".
std::string stop_reason();

}  // namespace lockstep
