#pragma once

#include <span>

#include "app/options/options.hpp"

namespace lockstep {

/// Reads one command's arguments and config file. Only the names are checked here; `Options::read`
/// checks the values.
class OptionParser {
 public:
  OptionParser(const OptionList& declared, Command command)
      : declared_(declared), command_(command) {}

  /// Up to `most_paths` words may come with no option's name.
  void read_arguments(const std::vector<std::string>& arguments, std::size_t most_paths,
                      Options& options) const;
  /// The command line wins.
  void read_config(const std::string& path, Options& options) const;
  /// The options that the command takes, by section.
  std::string help() const;

 private:
  std::string_view nearest_option(std::string_view typed) const;

  const OptionList& declared_;
  Command command_;
};

/// The one of `names` that takes the fewest edits to reach.
std::string_view nearest(std::string_view typed, std::span<const std::string_view> names);

}  // namespace lockstep
