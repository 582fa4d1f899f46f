#pragma once

#include "app/training/run.hpp"

namespace lockstep {

/// Says what the steps after `origin` will do: their number, their rates, how long they take, and
/// when the run evaluates and saves. `peak_flops` is that of all ranks, or 0.
void describe_outlook(Run& run, const Progress& origin, double peak_flops);

}  // namespace lockstep
