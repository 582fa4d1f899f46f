#pragma once

#include <span>
#include <string>
#include <string_view>

namespace lockstep {

enum class Command { train, eval, plan, inspect, export_model };
enum class Section { recipe, layout, run, planning, exporting };

/// Whether it works on a checkpoint, whose PATH is given with no option's name.
inline bool takes_path(Command command) {
  return command == Command::inspect || command == Command::export_model;
}

struct OptionSpec {
  const char* name;
  const char* value;  ///< As the help shows it; "..." ends a list's, and a switch has none.
  Section section;
  const char* help;

  bool is_list() const { return std::string_view(value).ends_with("..."); }
  bool is_switch() const { return *value == 0; }
  /// `eval` takes the options of training and ignores them, so that one recipe serves both; only
  /// those that ask for an output would be a request that it does not meet.
  bool applies_to(Command command) const {
    if (command == Command::inspect) return false;
    if (command == Command::export_model) {
      return section == Section::exporting || name == std::string_view("out") ||
             name == std::string_view("export-dtype");
    }
    if (section == Section::exporting) return false;
    if (section == Section::planning) return command == Command::plan;
    return command != Command::eval ||
           (section != Section::run && name != std::string_view("eval-data"));
  }
};

std::span<const OptionSpec> option_table();
const OptionSpec* find_option(std::string_view name);

/// The one of `names` that takes the fewest edits to reach.
std::string_view nearest(std::string_view typed, std::span<const std::string_view> names);
std::string_view nearest_option(std::string_view typed);

}  // namespace lockstep
