#pragma once

#include <span>
#include <string>
#include <string_view>

namespace lockstep {

enum class Command {
  train,
  eval,
  generate,
  plan,
  prepare,
  import_config,
  inspect,
  export_model,
  verify,
  diff,
  report
};
enum class Section { recipe, generation, layout, run, planning, preparing, exporting, verifying };

/// Whether it runs a model without training it.
inline bool only_infers(Command command) {
  return command == Command::eval || command == Command::generate;
}

struct OptionSpec {
  const char* name;
  const char* value;  ///< As the help shows it; "..." ends a list's, and a switch has none.
  Section section;
  const char* help;

  bool is_list() const { return std::string_view(value).ends_with("..."); }
  bool is_switch() const { return *value == 0; }
  /// Commands take the options of training that they ignore, so that one recipe serves all; only
  /// those that ask for an output would be a request that `eval` or `generate` does not meet.
  bool applies_to(Command command) const {
    const std::string_view own = name;
    if (command == Command::inspect || command == Command::diff) return false;
    if (command == Command::report) return own == "out";
    if (command == Command::import_config) return own == "ranks";
    if (command == Command::export_model) {
      return section == Section::exporting || own == "out" || own == "export-dtype" ||
             own == "model";
    }
    if (section == Section::exporting) return false;
    if (section == Section::verifying) return command == Command::verify;
    if (section == Section::planning) return command == Command::plan;
    if (section == Section::preparing) return command == Command::prepare;
    return !only_infers(command) ||
           (section != Section::run && own != "eval-data" && own != "eval-fraction");
  }
};

std::span<const OptionSpec> option_table();
const OptionSpec* find_option(std::string_view name);

/// The one of `names` that takes the fewest edits to reach.
std::string_view nearest(std::string_view typed, std::span<const std::string_view> names);
std::string_view nearest_option(std::string_view typed);

}  // namespace lockstep
