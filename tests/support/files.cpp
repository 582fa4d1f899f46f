#include "tests/support/files.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>

namespace lockstep::test {

Path fixture(const std::string& name) {
  // A bundle of the tests runs far from the sources.
  const char* moved = std::getenv("LOCKSTEP_FIXTURES");
  return Path(moved != nullptr ? moved : LOCKSTEP_FIXTURES) / name;
}

const Json& expected() {
  static const Json values = read_json_object(fixture("expected.json"));
  return values;
}

std::vector<Json> parse_lines(const std::string& text) {
  std::vector<Json> values;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) values.push_back(Json::parse(line));
  return values;
}

std::vector<Json> read_lines(const Path& path) { return parse_lines(read_bytes(path)); }

std::vector<Json> without_measurements(std::vector<Json> lines) {
  for (Json& line : lines) {
    for (const char* name : {"seconds", "tokens_per_second", "mfu", "time", "slowest", "memory"}) {
      line.erase(name);
    }
  }
  return lines;
}

std::vector<Json> logged_steps(const Path& run) {
  return without_measurements(read_lines(run / "metrics.jsonl"));
}

Words names_in(const Path& folder) {
  Words names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

void flip_byte(const Path& file, Index at) {
  const File opened = File::update(file);
  std::byte byte{};
  opened.read_at(at, {&byte, 1});
  byte ^= std::byte{0x10};
  opened.write_at(at, {&byte, 1});
}

Words operator+(Words left, const Words& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

std::string refusal(const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "(accepted)";
}

Scratch::Scratch() {
  std::string pattern = std::filesystem::temp_directory_path() / "lockstep-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw Error("cannot create " + pattern);
  folder_ = pattern;
}

Scratch::~Scratch() {
  std::error_code ignored;
  remove_all(folder_, ignored);
}

Path Scratch::write(const std::string& name, const std::string& contents) const {
  Path path = folder_ / name;
  create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << contents;
  return path;
}

Path Scratch::copy_model(const std::string& name, const Json& changes) const {
  Path copied = folder_ / name;
  remove_all(copied);
  copy(fixture(name), copied);
  Json config = read_json_object(copied / "config.json");
  config.merge_patch(changes);
  write(name + "/config.json", config.dump());
  return copied;
}

}  // namespace lockstep::test
