#pragma once

#include "app/tracking/job_history.hpp"
#include "app/tracking/mlflow_client.hpp"

namespace lockstep {

/// A run as the server described it.
struct TrackedRun {
  std::string id;
  std::string experiment;
  std::string status;
  bool is_deleted = false;
  JobHistory::Texts parameters;
  JobHistory::Texts tags;
  std::map<std::string, Index> last_steps;  ///< By metric.

  explicit TrackedRun(const Json& run);

  Index last_step() const;
  /// The job whose recipe the parameters hold.
  Index first_job() const;
  /// Once a run has this tag, it has been compared with that job's recipe.
  static std::string tag_of_job(Index job);
};

/// Finds the run that tracks a folder, or creates it. Whatever request was the last to arrive
/// before a kill or an outage, there is one such run afterwards.
class RunFinder {
 public:
  RunFinder(MlflowClient& client, const Path& folder, const JobHistory& jobs)
      : client_(client), folder_(canonical(folder)), jobs_(jobs) {}

  TrackedRun find_or_create();
  /// A request to create that was given up may be carried out after the next one. This deletes the
  /// empty run that it leaves.
  void remove_twins_of(const TrackedRun& run);

 private:
  std::optional<TrackedRun> remembered();
  void remember(const TrackedRun& run) const;
  std::string experiment();
  std::vector<TrackedRun> search(const std::string& experiment);
  TrackedRun create(const std::string& experiment);
  bool retire_if_outdated(const TrackedRun& run);

  MlflowClient& client_;
  Path folder_;
  const JobHistory& jobs_;
};

/// Names and values in the form of a request, cut to the server's limit.
Json as_key_values(const JobHistory::Texts& texts);

}  // namespace lockstep
