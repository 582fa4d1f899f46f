#pragma once

#include "io/run/recorded_run.hpp"

namespace lockstep {

/// The first groups of sampled answers in a few steps, from the run's first to its last.
Json samples_for_page(const RecordedRun& run);

}  // namespace lockstep
