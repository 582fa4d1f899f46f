#pragma once

#include "app/export/step_history.hpp"

namespace lockstep {

/// The variable that stands for a reward program, whose arguments may hold credentials.
inline constexpr const char* reward_variable = "REWARD_COMMAND";

/// Lines for bash or zsh that train the `steps` again from their recipes, and then export them with
/// the `export_options`. The steps are in ascending order.
std::string commands_reproducing(const std::vector<StepHistory>& steps,
                                 const std::string& export_options);

}  // namespace lockstep
