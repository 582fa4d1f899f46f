#pragma once

#include "app/terminal/progress_bar.hpp"
#include "app/training/run.hpp"
#include "app/training/step_lines.hpp"
#include "app/watch/notices.hpp"
#include "app/watch/step_meter.hpp"

namespace lockstep {

/// Tells of each step: its line in `metrics.jsonl` and on standard output, its warnings, and the
/// bar. A step is noted when it ends, and logged once its digest is known.
class StepLogger {
 public:
  StepLogger(Run& run, StepMeter& meter, Index origin);

  /// Does not communicate, so an update may be in progress.
  void note(const TakenStep& taken, const Stepper& stepper);
  std::optional<Index> noted_step() const {
    return noted_ ? std::optional(noted_->step) : std::nullopt;
  }
  /// Collective. The run `pauses` if something else than a step comes next.
  void log(std::uint64_t digest, bool pauses);

 private:
  // NOLINTNEXTLINE(bugprone-exception-escape): moving a Json cannot throw
  struct Noted {
    Index step;
    nlohmann::ordered_json line;
    StepMeter::Lap lap;
    std::vector<Notice> notices;
    std::string samples;
  };

  Run& run_;
  StepMeter& meter_;
  ProgressBar bar_;
  StepLines lines_;
  std::optional<Noted> noted_;
};

}  // namespace lockstep
