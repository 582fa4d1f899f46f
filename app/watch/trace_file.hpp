#pragma once

#include "app/job/job.hpp"

namespace lockstep {

/// Collective. Starts every rank's timeline at about the same moment.
void start_trace(const Job& job);

/// Collective. Ends them, and writes all in Chrome's JSON trace format, which Perfetto opens.
void write_trace(const Job& job, const Path& file);

}  // namespace lockstep
