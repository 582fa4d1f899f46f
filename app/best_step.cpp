#include "app/best_step.hpp"

#include <algorithm>

namespace lockstep {
namespace {

Json evaluation_data_of(const Json& identity) {
  return identity.at("fingerprints").value("eval-data", Json());
}

bool is_comparable(const Path& checkpoint, const Json& identity) {
  try {
    return evaluation_data_of(Manifest::read(checkpoint).identity) == evaluation_data_of(identity);
  } catch (const Damage&) {
    return false;
  }
}

}  // namespace

bool BestStep::has_metric(const Json& evaluation) const {
  return !metric_.empty() && evaluation.value(metric_, Json()).is_number();
}

bool BestStep::is_better(double one, double other) const {
  return metric_ == "loss" ? one < other : one > other;
}

bool BestStep::is_beaten_by(const Json& evaluation) const {
  return has_metric(evaluation) && (step_ == 0 || is_better(evaluation[metric_], value_));
}

void BestStep::take(const Json& evaluation) {
  step_ = evaluation.at("step");
  value_ = evaluation.at(metric_);
}

void BestStep::recall(std::vector<Json> evaluations, const Checkpoints& checkpoints,
                      const Json& identity) {
  std::erase_if(evaluations, [&](const Json& line) { return !has_metric(line); });
  std::ranges::stable_sort(evaluations, [&](const Json& one, const Json& other) {
    return is_better(one[metric_], other[metric_]);
  });
  for (const Json& line : evaluations) {
    if (is_comparable(checkpoints.of_step(line.at("step")), identity)) return take(line);
  }
}

}  // namespace lockstep
