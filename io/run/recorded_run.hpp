#pragma once

#include "io/run/run_log.hpp"

namespace lockstep {

/// A job that began or resumed a run. What is not known is empty.
struct RecordedJob {
  Index after_step = 0;
  std::string started;
  std::string build;
  std::string processor;
  Index ranks = 0;
  std::vector<std::string> hosts;
  Json layout = Json::object();
  Path origin = {};  ///< In a branch: the checkpoint that the run began from.
};

struct RecordedEvent {
  Index step = 0;
  std::string kind;
  std::string message;

  bool is_fault() const { return kind == "diverged" || kind == "hardware"; }
};

/// What a run has written so far, read without a lock. A checkpoint counts as a run of which one
/// step is known, and a `trainer_state.json` as one without digests.
struct RecordedRun {
  enum class Kind { run, checkpoint, trainer_state };

  static RecordedRun read(const Path& path);

  std::string name;  ///< As the user typed it.
  Path path;
  Kind kind = Kind::run;
  Json identity = Json::object();  ///< Its newest recipe, config and fingerprints, if known.
  StepLog metrics;
  StepLog evaluations;
  /// In order, also those whose steps a later job took again.
  std::vector<RecordedJob> jobs;
  std::vector<RecordedEvent> events;
  Json resources = Json::object();
  std::map<Index, Path> checkpoints;
  std::optional<Index> model_step;  ///< What `model/` holds, once the run is finished.
  /// The recipes that a resume replaced, by the last step of each.
  std::map<Index, Path> earlier_recipes;
  std::vector<std::string> warnings;  ///< Of what could not be read.

  /// The jobs that computed the steps from `first` to `last` as they are logged now.
  std::vector<const RecordedJob*> jobs_of(Index first, Index last) const;
};

}  // namespace lockstep
