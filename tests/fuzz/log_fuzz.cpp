#include <algorithm>

#include "io/run/run_log.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace lockstep::fuzz {
namespace {

void try_log(std::string_view input) {
  const Path path = write("metrics.jsonl", input);
  const StepLog log = StepLog::read(path);
  const std::vector<Index>& steps = log.steps();
  require(std::ranges::adjacent_find(steps, std::greater_equal()) == steps.end(), "steps rise");
  for (const auto& column : log.columns()) {
    require(column.second.size() == steps.size(), "a column has a row for each step");
  }
  for (const Json& line : read_log_objects(path)) require(line.is_object(), "it reads objects");
}

const bool has_log = add_target("log", try_log);

}  // namespace
}  // namespace lockstep::fuzz
