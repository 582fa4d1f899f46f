#pragma once

#include "io/checkpoint/checkpoints.hpp"

namespace lockstep {

/// The evaluated step with the best value of one metric; of equals, the earliest.
class BestStep {
 public:
  /// With no `metric`, no step is ever the best.
  explicit BestStep(std::string metric) : metric_(std::move(metric)) {}

  /// Where the weights of the run with this `identity` are.
  struct Saved {
    const Checkpoints& checkpoints;
    const Json& identity;
    Index step_in_engine;
  };

  /// Takes up the lines of `eval.jsonl`. A step counts only if its weights are there and whole, and
  /// were evaluated on the same data. It reads them to know, and sets a damaged checkpoint aside.
  void recall(std::vector<Json> evaluations, const Saved& saved);
  /// The same, only if the best step has come to harm since.
  void confirm(std::vector<Json> evaluations, const Saved& saved);

  bool is_beaten_by(const Json& evaluation) const;
  void take(const Json& evaluation);

  /// 0 for none.
  Index step() const { return step_; }
  double value() const { return value_; }

 private:
  bool has_metric(const Json& evaluation) const;
  bool is_better(double one, double other) const;
  bool can_export(Index step, const Saved& saved);

  std::string metric_;
  Index step_ = 0;
  double value_ = 0;
  bool has_met_damage_ = false;
};

}  // namespace lockstep
