#pragma once

#include <span>
#include <string>
#include <string_view>

namespace lockstep {

enum class Command { train, eval };
enum class Section { recipe, layout, run };

struct OptionSpec {
  const char* name;
  const char* value;  ///< As the help shows it; one that ends in "..." is a list.
  Section section;
  const char* help;

  bool is_list() const { return std::string_view(value).ends_with("..."); }
  /// `eval` takes the options of training and ignores them, so that one recipe serves both; only
  /// those that ask for an output would be a request that it does not meet.
  bool applies_to(Command command) const {
    return command == Command::train ||
           (section != Section::run && name != std::string_view("eval-data"));
  }
};

std::span<const OptionSpec> option_table();
const OptionSpec* find_option(std::string_view name);

/// The one of `names` that takes the fewest edits to reach.
std::string_view nearest(std::string_view typed, std::span<const std::string_view> names);
std::string_view nearest_option(std::string_view typed);

}  // namespace lockstep
