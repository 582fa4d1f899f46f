#pragma once

#include "app/commands/command_line.hpp"

namespace lockstep {

/// With no `command`, it lists them all. A brief one has only the common options.
std::string help_text(const CommandSpec* command, bool is_brief = false);

}  // namespace lockstep
