#pragma once

#include "io/run/recorded_run.hpp"

namespace lockstep {

/// A table for each held-out metric that has a direction, the most telling one first. It has a
/// `metric`, which way is `better`, and `groups` of runs whose values compare, the largest first. A
/// group's `rows` go from best to worst, and name a `run` by its index.
Json rankings_of(const std::vector<RecordedRun>& runs);

/// The indices of the first `count` runs, in the order of the first table and then as they were
/// given.
std::vector<std::size_t> leaders_of(const Json& rankings, std::size_t runs, std::size_t count);

/// Each recipe option in which the runs differ: its `name`, and its `values` as text, by run. Those
/// with the most values come first.
Json differing_options(const std::vector<RecordedRun>& runs);

}  // namespace lockstep
