#pragma once

#include "io/run/recorded_run.hpp"

// What page.js draws.

namespace lockstep {

/// A run's curves, costs, settings, jobs and events. `stretches` is as for `thinned_rows`.
Json page_data_of(const RecordedRun& run, std::size_t stretches);

/// Each run against the first that has digests, or the state of a run that is alone.
Json verdicts_of(const std::vector<RecordedRun>& runs);

/// Such as "finished at step 12".
std::string state_of(const RecordedRun& run);

}  // namespace lockstep
