#pragma once

#include "app/job/job.hpp"
#include "app/job/stepper.hpp"

namespace lockstep {

/// Accounts for a job's time from one step's end to the next.
class StepMeter {
 public:
  /// One rank's view of a step.
  struct Lap {
    Seconds spent;
    Index tokens = 0;
    double operations = 0;
  };

  /// Collective. `own_peak_teraflops` takes the place of what is known of the rank's processor.
  StepMeter(Job& job, std::optional<double> own_peak_teraflops);

  /// Of all ranks; 0 if it is unknown.
  double peak_flops() const { return peak_flops_; }

  /// The first step begins.
  void start();
  /// Puts all the time of `action` down to one thing, whatever it waits for.
  void charge(Spent what, const std::function<void()>& action);
  /// Does not communicate, so an update may be in progress.
  Lap end_step(const TakenStep& step);
  /// Collective. The step's figures for its line in the log.
  nlohmann::ordered_json report(const Lap& lap);
  /// Collective. Rank 0 says where the time of all reported steps went.
  void summarise() const;

 private:
  /// All but the computing, since the job began.
  Seconds held_up() const;

  Job& job_;
  double peak_flops_ = 0;
  Seconds charged_;  ///< Less the waits that it contains.
  Seconds held_up_before_;
  std::chrono::steady_clock::time_point lap_start_;
  Index steps_ = 0;
  Lap totals_;  ///< With the mean time over ranks.
  double own_seconds_ = 0;
};

}  // namespace lockstep
