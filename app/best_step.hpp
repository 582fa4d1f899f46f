#pragma once

#include "io/checkpoint/checkpoints.hpp"

namespace lockstep {

/// The evaluated step with the best value of one metric; of equals, the earliest.
class BestStep {
 public:
  /// With no `metric`, no step is ever the best.
  explicit BestStep(std::string metric) : metric_(std::move(metric)) {}

  /// Takes up the lines that a resumed run has kept of `eval.jsonl`. A step counts only if its
  /// checkpoint is there, and was evaluated on the same data as the run with this `identity`.
  void recall(std::vector<Json> evaluations, const Checkpoints& checkpoints, const Json& identity);

  bool is_beaten_by(const Json& evaluation) const;
  void take(const Json& evaluation);

  /// 0 for none.
  Index step() const { return step_; }
  double value() const { return value_; }

 private:
  bool has_metric(const Json& evaluation) const;
  bool is_better(double one, double other) const;

  std::string metric_;
  Index step_ = 0;
  double value_ = 0;
};

}  // namespace lockstep
