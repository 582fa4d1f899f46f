#pragma once

#include "io/checkpoint/manifest.hpp"
#include "io/run/run_log.hpp"

namespace lockstep {

/// Steps that a run took in a row under one recipe and on the same data.
// NOLINTNEXTLINE(bugprone-exception-escape): the null Json that it starts with cannot throw
struct RecipeStage {
  Json identity;
  Index last_step = 0;
  std::string branched_from = {};  ///< The checkpoint that it needs to start from, if any.
};

/// How the weights of one step came about, and what was measured on them. It holds nothing that
/// depends on the layout or the time.
struct StepHistory {
  Index step = 0;
  std::string digest;
  std::vector<RecipeStage> stages;
  /// Up to this step, the first stage's recipe is only presumed, since the logs begin later.
  Index presumed_until = 0;
  std::vector<std::string> builds;  ///< Each with its processor.
  LogLine training = {};
  LogLine evaluation = {};

  /// Nothing unless the run's logs have that step.
  static std::optional<StepHistory> in_run(const Path& run, Index step);
  /// With the logs of the run around it, if they are there and have its digest.
  static StepHistory of_checkpoint(const Path& checkpoint);
  static StepHistory without_logs(const Manifest& manifest, std::uint64_t digest);

  const Json& recipe() const { return stages.back().identity.at("recipe"); }
};

}  // namespace lockstep
