#pragma once

#include "io/run/run_log.hpp"

namespace lockstep {

/// A number's name on a dashboard, such as "train/loss", "time/disk" or "eval/loss".
std::string curve_name(const std::string& name, bool is_evaluation);

/// Reads a run's steps and evaluations in the order of their writing, also while a job adds more.
class LogFollower {
 public:
  struct Entry {
    LogLine line;
    bool is_evaluation = false;
  };

  explicit LogFollower(const Path& folder)
      : steps_{folder / "metrics.jsonl"}, evaluations_{folder / "eval.jsonl"} {}

  /// Nothing if all whole lines have been read, for now.
  std::optional<Entry> next();

 private:
  struct Log {
    Path path;
    Index bytes_read = 0;
    std::string text = {};
    std::size_t at = 0;  ///< Where the next line starts in `text`.
    std::optional<LogLine> ahead = {};

    bool read_more();
    void look_ahead();
  };

  Log steps_;
  Log evaluations_;
  Index last_step_ = 0;
};

}  // namespace lockstep
