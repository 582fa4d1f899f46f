#pragma once

#include <span>

#include "app/commands/commands.hpp"

namespace lockstep {

struct CommandSpec {
  Command command;
  const char* usage;
  const char* summary;
  /// The words that it takes with no option's name.
  std::size_t most_paths;
  /// One of these: on all ranks of a job, or in one process without MPI.
  void (*run)(const Communicator&, const Options&);
  void (*run_alone)(const Options&) = nullptr;
  /// Alone too, with an answer as its exit code.
  ExitCode (*judge_alone)(const Options&) = nullptr;

  std::string_view name() const { return name_of(command); }
};

inline constexpr const char* tagline = "trains language models, with the same bits on every layout";

std::span<const CommandSpec> all_commands();
/// Null if there is none of that name.
const CommandSpec* find_command(std::string_view name);
const OptionList& all_options();

/// `arguments` follow the command's name. `processors` is this rank's share of them.
Options parse_options(Command command, const std::vector<std::string>& arguments,
                      int processors = 1);

}  // namespace lockstep
