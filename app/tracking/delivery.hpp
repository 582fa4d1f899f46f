#pragma once

#include "app/tracking/tracked_run.hpp"
#include "io/run/log_follower.hpp"

namespace lockstep {

/// Sends a tracked run what its folder has and it lacks. The server is the only record of what has
/// arrived, so after any failure a new delivery takes over.
class Delivery {
 public:
  /// Finds or creates the run, and sends its recipe and jobs.
  Delivery(MlflowClient& client, const Path& folder);

  /// The address of the run's page.
  std::string page() const;
  /// The last in the logs so far.
  Index step() const { return step_; }

  void mark_as_running();
  void send_new_points();
  /// Sends the last points, and a `status` such as FINISHED.
  void close(const char* status);

 private:
  void send_texts(const char* kind, JobHistory::Texts wanted, const JobHistory::Texts& present);
  void send_points(Json& points);

  MlflowClient& client_;
  JobHistory jobs_;
  RunFinder finder_;
  TrackedRun run_;
  LogFollower logs_;
  Index step_ = 0;
  std::string digest_;
};

}  // namespace lockstep
