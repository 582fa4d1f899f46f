// Sources: app/options/yaml_file.cpp app/import/[dlst]*.cpp app/option*.cpp app/*_recipe.cpp
// Sources: app/options/duration.cpp app/options/run_options.cpp io/data/column_roles.cpp
// io/weights/hub_cache.cpp
#include "app/import/translation.hpp"
#include "app/options/options.hpp"
#include "app/options/yaml_file.hpp"
#include "tests/fuzz/fuzz.hpp"

// After "CONFIG", a config file. Or else a file to import; after "NEXT" a second one, and after
// that a dataset_info.json.
void lockstep::fuzz::try_input(std::string_view input) {
  if (input.starts_with("CONFIG")) {
    const Options options(Command::train, {"--config", write("first", input.substr(6))});
    require(options.size("host-memory").value_or(1) > 0, "a size is positive");
    const auto limit = options.duration("time-limit");
    require(!limit || limit->count() > 0, "a duration is positive");
    require(options.integer("steps", 1, 1000, 1) <= 1000, "a number is within its bounds");
    require(std::isfinite(options.real("lr", Range::positive, 1)), "a rate is finite");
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
