#pragma once

#include "app/inputs/inputs.hpp"

namespace lockstep {

/// Says which models and data a job has got.
void describe_inputs(const Inputs& inputs, Command command);

}  // namespace lockstep
