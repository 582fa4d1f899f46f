#pragma once

#include <map>
#include <optional>
#include <set>

#include "io/text/json.hpp"

namespace lockstep {

/// Turns the logged steps into a line for people every few seconds. Its figures are means over the
/// steps since the line before.
class StepLines {
 public:
  static constexpr double interval_seconds = 5;

  /// Lesser figures are left out once a line would not fit into so many `columns`.
  StepLines(Index steps, Index origin, std::size_t columns)
      : steps_(steps), origin_(origin), columns_(columns) {}

  /// `logged` is a line of `metrics.jsonl`. A step after which the run `pauses` always gets a line,
  /// as does the first.
  std::optional<std::string> take(const OrderedJson& logged, bool pauses);

 private:
  struct Mean {
    double sum = 0;
    Index count = 0;
  };

  std::string line_for(const OrderedJson& logged);

  Index steps_;
  Index origin_;
  std::size_t columns_;
  std::set<std::string> left_out_;
  double all_seconds_ = 0;
  // Since the last line.
  double seconds_ = 0;
  double tokens_ = 0;
  std::map<std::string, Mean> means_;
};

}  // namespace lockstep
