#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <string_view>

#include "io/checkpoint/checkpoints.hpp"
#include "io/run/tensorboard.hpp"
#include "io/system/folder_lock.hpp"

namespace lockstep {

/// What an `--out` folder holds, seen without changing it.
// NOLINTNEXTLINE(bugprone-exception-escape): the null Json that it starts with cannot throw
struct RunRecord {
  bool has_run = false;
  bool is_finished = false;
  Json identity;                ///< Null if there are only checkpoints.
  std::vector<Json> jobs = {};  ///< The lines of `jobs.jsonl`.

  /// Refuses a folder with parts of a run that cannot be told apart from someone else's files.
  static RunRecord read(const Path& folder);
};

/// The files of sampled answers in a run's folder, by step.
std::map<Index, Path> sample_files(const Path& folder);

/// The `--out` folder of a run, held by the one rank that writes it.
class RunFolder {
 public:
  /// Creates and locks the folder, and changes nothing else.
  explicit RunFolder(const Path& folder);

  /// Makes it the folder of this run as it was after `step`: later lines of the logs move to
  /// `earlier-logs`, and whatever was left half written goes. What another recipe had finished is
  /// kept under new names.
  void begin(const Json& identity, const std::string& recipe, Index step);
  /// The steps of the last lines that `begin` kept; 0 for none.
  Index last_logged_step() const { return last_logged_step_; }
  Index last_evaluated_step() const { return last_evaluated_step_; }

  /// The lines of `eval.jsonl`.
  std::vector<Json> evaluations() const;

  /// Each appends one line of JSON, unbuffered, so that a killed run keeps what it logged.
  /// The numbers of the first two also go to TensorBoard.
  void log_step(const std::string& line) const;
  void log_evaluation(const std::string& line) const;
  /// These two follow `begin`, which keeps every job, and the events that ended one.
  void log_job(const std::string& line);
  void log_event(const std::string& line) const { log("events.jsonl", line); }
  /// Must precede anything that claims the logged steps, since a resume will not repeat them.
  void commit_logs() const;

  /// A step's sampled answers, a line of JSON each.
  void write_samples(Index step, const std::string& lines) const;

  void write_resources(const std::string& line) const {
    replace_file(folder_ / "resources.json", line + "\n");
  }

  /// Says which step the model's folder holds, if it was chosen by a metric.
  void write_best(const std::string& line) const {
    replace_file(folder_ / "best.json", line + "\n");
  }

  /// Whether someone has removed the lock, and this job has had to take it again.
  bool has_lost_lock() const { return has_lost_lock_; }

  Path model_folder() const { return folder_ / "model"; }

 private:
  void log(const char* name, const std::string& line) const;
  void require_lock() const;
  Index bytes_of_jobs() const;

  Path folder_;
  mutable std::mutex lock_mutex_;  ///< A checkpoint is published on another thread.
  mutable FolderLock lock_;
  mutable std::atomic<bool> has_lost_lock_ = false;
  Index known_bytes_of_jobs_;  ///< Another job would add its line.
  std::optional<TensorBoardLog> tensorboard_;
  Index last_logged_step_ = 0;
  Index last_evaluated_step_ = 0;
};

}  // namespace lockstep
