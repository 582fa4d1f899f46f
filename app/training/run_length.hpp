#pragma once

#include "app/inputs/inputs.hpp"
#include "app/options/options.hpp"
#include "io/checkpoint/manifest.hpp"

namespace lockstep {

/// How many steps `--epochs` comes to in a run whose data or batch size may have changed on the
/// way: those taken so far, and those that complete the passes over the data now given.
class RunLength {
 public:
  /// `inputs` have the length of a run that starts with them.
  RunLength(const Options& options, const Inputs& inputs);

  /// As `jobs.jsonl` records it; null if `--steps` sets the length.
  const Json& epochs() const { return epochs_; }
  /// Whether a job of `jobs.jsonl` asked for the same length.
  bool was_asked_by(const Json& job) const;
  /// Under the checkpoint's step if the run has already made more passes.
  Index steps_after(const Manifest& checkpoint, const Json& identity) const;

 private:
  Json epochs_;
  Index rows_;
  Index global_batch_;
  Index steps_from_start_;
};

}  // namespace lockstep
