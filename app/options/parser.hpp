#pragma once

#include <span>

#include "app/options/options.hpp"

namespace YAML {
class Node;
}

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
  /// The same for the recipe that a run or a checkpoint has recorded, which `origin` names.
  void read_record(const Json& recipe, const std::string& origin, Options& options) const;

 private:
  using Placing = std::function<std::string(const YAML::Node& key)>;
  void read_settings(const YAML::Node& settings, const Placing& place_of, Options& options) const;
  std::string_view nearest_option(std::string_view typed) const;

  const OptionList& declared_;
  Command command_;
};

/// Their lines in the help, below a title.
std::string describe_options(const std::string& title, const std::vector<const Option*>& options);

/// The one of `names` that takes the fewest edits to reach.
std::string_view nearest(std::string_view typed, std::span<const std::string_view> names);

}  // namespace lockstep
