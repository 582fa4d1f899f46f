#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/text/json.hpp"

// A run's logs are read while they are written, and after kills. So a missing log is an empty one,
// and a line that is not a whole JSON object is passed over.

namespace lockstep {

/// The numbers in one line of a log.
struct LogLine {
  Index step = 0;
  std::string digest;  ///< Empty if it has none.
  /// All but the step, with names such as "loss" and "time/disk". A flag is 0 or 1, and a null is
  /// left out.
  std::vector<std::pair<std::string, double>> numbers;

  /// Nothing unless it is an object with a `step`.
  static std::optional<LogLine> parse(std::string_view text);
};

/// `metrics.jsonl` or `eval.jsonl`, with a row for each step and a column for each number.
class StepLog {
 public:
  using Columns = std::map<std::string, std::vector<double>, std::less<>>;

  static StepLog read(const Path& file);

  /// It replaces the rows from its step on, as a resume does.
  void add(const LogLine& line);

  /// Ascending, and possibly with gaps.
  const std::vector<Index>& steps() const { return steps_; }
  Index last_step() const { return steps_.empty() ? 0 : steps_.back(); }
  std::optional<std::size_t> row_of(Index step) const;

  /// In hex, as logged. Nothing if the log lacks the step or its digest.
  std::optional<std::string> digest(Index step) const;
  /// NaN if the log lacks it, or has a null.
  double number(Index step, std::string_view name) const;
  /// By row, with NaN likewise. Empty if no line has the name.
  std::span<const double> column(std::string_view name) const;
  const Columns& columns() const { return columns_; }

  /// How many lines `read` passed over, but for a last one that is still being written.
  Index broken_lines() const { return broken_lines_; }

 private:
  std::vector<Index> steps_;
  std::vector<std::string> digests_;
  Columns columns_;
  Index broken_lines_ = 0;
};

/// For the short logs: `jobs.jsonl`, `events.jsonl` and `eval.jsonl`.
std::vector<Json> read_log_objects(const Path& file);

}  // namespace lockstep
