// Sources: io/run/run_log.cpp
#include <algorithm>

#include "io/run/run_log.hpp"
#include "tests/fuzz/fuzz.hpp"

void lockstep::fuzz::try_input(std::string_view input) {
  const Path path = write("metrics.jsonl", input);
  const StepLog log = StepLog::read(path);
  const std::vector<Index>& steps = log.steps();
  require(std::ranges::adjacent_find(steps, std::greater_equal()) == steps.end(), "steps rise");
  for (const auto& column : log.columns()) {
    require(column.second.size() == steps.size(), "a column has a row for each step");
  }
  for (const Json& line : read_log_objects(path)) require(line.is_object(), "it reads objects");
}
