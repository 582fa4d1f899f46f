#pragma once

#include "io/run/recorded_run.hpp"

// What page.js draws.

namespace lockstep {

/// A run's curves, costs, settings, jobs and events. `stretches` is as for `thinned_rows`.
Json page_data_of(const RecordedRun& run, std::size_t stretches);

/// Each run against the first that has digests, or the state of a run that is alone. A verdict
/// `is_expected` in a sweep if it tells of other recipes, or of a run that diverged.
Json verdicts_of(const std::vector<RecordedRun>& runs);

/// Such as "finished at step 12".
std::string state_of(const RecordedRun& run);

/// The fault at which the log ends; none if a resume has since gone back or on.
const RecordedEvent* standing_fault(const RecordedRun& run);

/// Such as "a, b, c and 2 more".
std::string abridged_list(const std::vector<std::string>& names);

}  // namespace lockstep
