#include "app/commands/command_line.hpp"
#include "app/import/translation.hpp"
#include "app/options/yaml_file.hpp"
#include "app/planning/layout.hpp"
#include "app/recipe/recipe.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace lockstep::fuzz {
namespace {

// After "CONFIG", a config file. Or else a file to import; after "NEXT" a second one, and after
// that a dataset_info.json.
void try_settings(std::string_view input) {
  if (input.starts_with("CONFIG")) {
    const Options options =
        parse_options(Command::train, {"--config", write("first", input.substr(6))});
    require(options.read<Layout>().budgets[Tier::host].value_or(1) > 0, "a size is positive");
    const auto limit = options.read<RunOptions>().time_limit;
    require(!limit || limit->count() > 0, "a duration is positive");
    const auto recipe = options.read<Recipe>();
    require(recipe.steps <= Schedule::most_steps, "a number is within its bounds");
    require(std::isfinite(recipe.schedule.peak), "a rate is finite");
    return;
  }
  const std::optional<Index> ranks = input.size() % 2 == 0 ? std::optional(4) : std::nullopt;
  std::vector<Path> files{write("first", take_until(input, "NEXT"))};
  if (const std::string_view second = take_until(input, "NEXT"); !second.empty()) {
    files.push_back(write("second", second));
  }
  create_directory(folder() / "data");
  write("data/dataset_info.json", input);

  const Translation translation = Translation::of_files(files, ranks);
  const YAML::Node written = YAML::Load(translation.to_yaml());
  require(written.size() == translation.options().size(), "no value or comment adds an option");
}

const bool has_settings = add_target("settings", try_settings);

}  // namespace
}  // namespace lockstep::fuzz
