#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace lockstep {

enum class Command {
  train,
  eval,
  generate,
  plan,
  prepare,
  verify,
  import_config,
  inspect,
  export_model,
  diff,
  report
};

/// By `Command`.
inline constexpr auto command_names =
    std::to_array<std::string_view>({"train", "eval", "generate", "plan", "prepare", "verify",
                                     "import", "inspect", "export", "diff", "report"});

inline std::string_view name_of(Command command) {
  return command_names[static_cast<std::size_t>(command)];
}

/// Whether it runs a model without training it.
inline bool only_infers(Command command) {
  return command == Command::eval || command == Command::generate;
}

}  // namespace lockstep
