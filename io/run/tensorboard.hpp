#pragma once

#include <compare>

#include "io/run/run_log.hpp"

namespace lockstep {

/// The numbers of a run's logs as TensorBoard's scalars, in an event file for each job. The logs
/// are the record, so these files are never synced: the next job adds what a crash took from them.
class TensorBoardLog {
 public:
  /// A line's place in the run: a step comes before its evaluation.
  struct Place {
    Index step = 0;
    bool is_evaluation = false;
    // NOLINTNEXTLINE(modernize-use-nullptr): the 0 is in what the compiler generates
    auto operator<=>(const Place&) const = default;
  };

  /// Cuts the earlier jobs' files in `folder` after `end`, and starts this job's.
  TensorBoardLog(const Path& folder, Place end);

  /// Adds the lines that the earlier jobs' files lack.
  void catch_up(const Path& metrics, const Path& evaluations) const;
  void write(std::string_view line, bool is_evaluation) const;

 private:
  File cut_and_create(const Path& folder);

  Place end_;
  Place kept_;  ///< The last in the earlier jobs' files.
  File file_;
};

}  // namespace lockstep
