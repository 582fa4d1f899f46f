#pragma once

#include "app/job/job.hpp"
#include "app/job/resume.hpp"
#include "app/options/run_options.hpp"
#include "app/tracking/tracker.hpp"
#include "app/training/branch.hpp"
#include "app/training/run_length.hpp"
#include "app/training/token_contents.hpp"
#include "io/run/run_folder.hpp"
#include "io/weights/model_folder.hpp"

namespace lockstep {

/// A job together with its `--out` folder, brought to the step at which that folder's run stands.
/// All but the accessors are collective. Nothing is written until all that can be refused has
/// passed.
class Run {
 public:
  /// Locks a folder that has a run to go on with, reads the inputs, and compares the two.
  Run(const Communicator& world, const Options& options, RunOptions run_options);

  bool is_finished() const { return is_finished_; }
  /// Allocates, loads the newest checkpoint, that of `--from` or else the initial weights, and
  /// readies the folder.
  /// `companions` are the small files that rank 0 will write with all weights.
  Progress start(const SmallFiles& companions);
  /// On rank 0 only. Makes durable what the next job needs besides a checkpoint.
  void commit();
  /// The same on all ranks, for a job that ends before the run does.
  void leave();
  /// Tells the tracking server how the job ended; without this call, it has failed.
  void end_tracking(Tracker::Ending ending);

  /// Whether this job's first step follows the checkpoint of another run.
  bool begins_branch() const { return begins_branch_; }

  Job& job() { return job_; }
  const RunOptions& options() const { return options_; }
  const Json& identity() const { return identity_; }
  const Checkpoints& checkpoints() const { return checkpoints_; }
  /// On rank 0 only.
  RunFolder& folder() { return folder_.value(); }

  /// Adds a line to `events.jsonl`.
  void log_event(Index step, const char* kind, const std::string& message);

  /// Only rank 0 writes, but all ranks learn if that fails.
  void on_leader(const std::function<void()>& action) const;

 private:
  RunRecord examine_folder();
  Options with_recorded_values(Options options) const;
  void require_best_metric() const;
  void identify();
  void set_steps(Index steps);
  void settle_length();
  void require_same_run(const Json& earlier) const;
  void require_same_token_files();
  std::optional<Resumed> restore();
  void require_sequel_to(const Manifest& manifest);
  void accept(const Manifest& manifest);
  void protect_kept_checkpoints();
  void take_folder(const SmallFiles& companions, Index after_step);
  void require_shared_folder() const;
  void take_over(const Resumed& resumed, std::chrono::duration<double> loading) const;
  void log_job(Index after_step);

  const Communicator& world_;
  RunOptions options_;
  std::optional<MlflowSettings> mlflow_;  ///< Rank 0's.
  Checkpoints checkpoints_;
  std::optional<RunFolder> folder_;
  RunRecord record_;  ///< Rank 0's.
  Job job_;
  RunLength length_;
  Json identity_;  ///< Rank 0's, like the next three.
  std::optional<TokenContents> token_contents_;
  std::optional<Branch> branch_;
  Json branch_record_;
  std::string restored_;  ///< The checkpoint's folder.
  bool begins_branch_ = false;
  bool has_recorded_length_ = false;
  bool is_finished_ = false;
  std::optional<Tracker> tracker_;  ///< Rank 0's. It ends while the folder is still locked.
};

}  // namespace lockstep
