#pragma once

#include "app/planning/run_plan.hpp"

namespace lockstep {

/// How long a planned step will take, and at which rates.
class Forecast {
 public:
  /// In a plan for the CPU of a CPU build, it measures the rates that were not given. With `data`,
  /// it is for the rows of the first steps.
  Forecast(const RunPlan& plan, const Recipe& recipe, const Dataset* data);

  /// Lines for people.
  std::vector<std::string> describe() const;
  nlohmann::ordered_json to_json() const;

 private:
  void measure(const RunPlan& plan, const PassLoad& pass);
  bool matters(Rate rate) const;
  const char* source_of(Rate rate) const;
  const char* largest_part() const;

  KnownRates given_;
  Resources resources_;  ///< With the measured rates too.
  Homes homes_;
  ByRate<double> rates_;
  StepTime time_;
  double step_tokens_ = 0;
};

}  // namespace lockstep
