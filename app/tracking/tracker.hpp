#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <set>
#include <thread>

#include "app/tracking/mlflow_settings.hpp"

namespace lockstep {

class Delivery;
class MlflowClient;

/// Follows a run's logs on a thread of its own, and passes them to MLflow. Training shares nothing
/// with it but those files, so no server can delay or end it.
class Tracker {
 public:
  /// A job is `completed` at the run's end, and at `--stop-after`.
  enum class Ending { completed, stopped, failed };

  /// The logs must already be cut back to where the job begins. A finished run has no job that
  /// `trains`.
  Tracker(const MlflowSettings& settings, Path folder, bool trains);
  Tracker(const Tracker&) = delete;
  Tracker& operator=(const Tracker&) = delete;
  ~Tracker();

  /// Gives the server a moment for what it lacks, and says if that was not enough. A job that had
  /// no step to take is there to deliver, so it waits for as long as the server answers.
  /// `meanwhile` is called many times a second.
  void end(Ending ending, const std::function<void()>& meanwhile);

 private:
  void follow();
  /// Null while the job goes on. Waits at most that long for its end.
  const char* final_status_within(std::chrono::seconds pause);
  /// Whether all that there is has arrived. A `status` closes the run.
  bool deliver(const char* status);

  Path folder_;
  bool trains_;
  std::uintmax_t logged_bytes_;  ///< At the start.
  std::unique_ptr<MlflowClient> client_;

  // The thread's own, until it is joined.
  std::unique_ptr<Delivery> delivery_;
  std::string page_;
  std::string failure_;             ///< Of the last attempt.
  std::set<std::string> warnings_;  ///< The failures since the last success.

  std::mutex mutex_;
  std::condition_variable changed_;
  const char* final_status_ = nullptr;
  bool is_done_ = false;
  std::thread thread_;
};

}  // namespace lockstep
