#pragma once

#include "model/kernels/adamw.hpp"
#include "parallel/engine/update_rule.hpp"

namespace lockstep {

/// PyTorch's AdamW, with the moments `first_moment` and `second_moment`.
Optimization adamw_optimization(const AdamWSettings& settings, const MomentStorage& storage = {});

}  // namespace lockstep
