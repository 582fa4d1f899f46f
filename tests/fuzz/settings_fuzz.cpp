// Sources: app/yaml_file.cpp app/import/[dlst]*.cpp
#include "app/import/translation.hpp"
#include "app/yaml_file.hpp"
#include "tests/fuzz/fuzz.hpp"

// A config file or a file to import; after "NEXT" a second one, and after that a dataset_info.json.
void lockstep::fuzz::try_input(std::string_view input) {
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
