#pragma once

#include "io/run/recorded_run.hpp"

namespace lockstep {

/// Reads the runs at these paths, and gives each the shortest end of its path that tells it from
/// the others. A folder of runs stands for all of them.
std::vector<RecordedRun> read_runs(const std::vector<std::string>& paths);

/// False for a run of a sweep that has only its folder so far.
inline bool has_started(const RecordedRun& run) {
  return run.kind != RecordedRun::Kind::run || !run.jobs.empty();
}

}  // namespace lockstep
