#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <string>
#include <vector>

#include "io/text/json.hpp"
#include "tests/paths.hpp"

namespace lockstep::test {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Words = std::vector<std::string>;

Path fixture(const std::string& name);
/// What PyTorch and transformers computed from the fixtures.
const Json& expected();
std::vector<Json> parse_lines(const std::string& text);
std::vector<Json> read_lines(const Path& path);
std::vector<Json> without_measurements(std::vector<Json> lines);
/// The lines of a run's `metrics.jsonl`, less their measurements.
std::vector<Json> logged_steps(const Path& run);
/// The names in a folder, sorted.
Words names_in(const Path& folder);
void flip_byte(const Path& file, Index at);
Words operator+(Words left, const Words& right);

/// The message of the InputError that `action` throws.
std::string refusal(const std::function<void()>& action);

/// A temporary folder that is removed with its contents.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  Path operator/(const std::string& name) const { return folder_ / name; }
  Path write(const std::string& name, const std::string& contents) const;
  /// Copies a model of the fixtures, with `changes` merged into its config.
  Path copy_model(const std::string& name, const Json& changes = Json::object()) const;

 private:
  Path folder_;
};

}  // namespace lockstep::test
