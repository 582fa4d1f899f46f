#pragma once

#include <map>

#include "io/run/run_log.hpp"

namespace lockstep {

/// What a tracker is told about the jobs of a run. It follows from the folder alone, so a request
/// that is sent again is the same request, whose points the server does not store twice.
class JobHistory {
 public:
  using Texts = std::map<std::string, std::string>;

  /// There is at least one job, also for a run whose release recorded none.
  explicit JobHistory(const Path& folder);

  /// Jobs are counted from 1.
  Index count() const { return std::ssize(jobs_); }
  /// The same for the folder's whole life, and another for a copy of it.
  const std::string& key() const { return key_; }

  /// The recipe of job `first`, and each later change as `NAME.from_job_N`.
  Texts parameters(Index first) const;
  /// As JSON. Steps up to `tracked_step` were on the server before the job began.
  std::string describe(Index job, Index tracked_step) const;
  /// Whether this job's other recipe or data makes the points up to `tracked_step` untrue.
  bool outdates(Index job, Index tracked_step) const;

  /// In milliseconds since 1970.
  Index start_time() const { return started(1); }
  /// When a step ended: its job's start plus the `seconds` of that job's steps, which come in
  /// order.
  Index advance_clock(const LogLine& step);
  Index clock() const;

 private:
  const Json& job_line(Index job) const { return jobs_.at(job - 1); }
  Index after_step(Index job) const { return job_line(job).value("after_step", Index{0}); }
  const Json& identity(Index job) const { return job_line(job).at("identity"); }
  Index started(Index job) const;

  std::vector<Json> jobs_;
  std::string key_;
  std::map<Index, Index> job_by_first_step_;  ///< Those whose steps the logs still have.
  Index clock_job_ = 1;
  double clock_seconds_ = 0;
};

}  // namespace lockstep
