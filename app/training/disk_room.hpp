#pragma once

#include "app/inputs/inputs.hpp"
#include "app/options/run_options.hpp"
#include "io/checkpoint/checkpoints.hpp"

namespace lockstep {

/// The checkpoints and the model that a job will write to `--out`.
struct DiskRoom {
  const RunOptions& options;
  const Inputs& inputs;
  const Checkpoints& checkpoints;
  Index after_step;
  Index companion_bytes;  ///< Of the small files that each of them holds.

  /// Refuses a disk that has too little free. Where all checkpoints are kept, three must fit, and
  /// it returns a warning if not all will: a job that then fails has lost only one interval.
  std::optional<std::string> require() const;
};

}  // namespace lockstep
