#pragma once

#include "app/job/stepper.hpp"

namespace lockstep {

/// A warning about a step, with its `kind` in `events.jsonl`.
struct Notice {
  const char* kind;
  std::string message;
};

/// What looks wrong with a step. `after` is the run's progress once it was taken.
std::vector<Notice> notices_of(const TakenStep& taken, const Progress& after, const Inputs& inputs);

}  // namespace lockstep
