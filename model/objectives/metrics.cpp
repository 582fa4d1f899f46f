#include "model/objectives/metrics.hpp"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace lockstep {
namespace {

const Metric* declared_metric(std::string_view name) {
  if (const Metric* metric = find_metric(name)) return metric;
  throw std::logic_error("no metric is declared as " + std::string(name));
}

}  // namespace

const Metric* find_metric(std::string_view name) {
  const auto* found = std::ranges::find(all_metrics, name, &Metric::name);
  return found == all_metrics.end() ? nullptr : found;
}

void Tally::add(std::string_view name, double sum, Index values) {
  Totals& totals = totals_[declared_metric(name)];
  totals.sum += sum;
  totals.values += values;
}

void Tally::add_prediction(std::string_view name, Token wanted, Token predicted, Index labels) {
  std::vector<LabelCounts>& by_label = totals_[declared_metric(name)].by_label;
  by_label.resize(labels);
  ++by_label[wanted].mentions;
  ++by_label[predicted].mentions;
  if (wanted == predicted) ++by_label[wanted].hits;
}

double Tally::value(std::string_view name) const {
  const Metric* metric = declared_metric(name);
  const Totals& totals = totals_.at(metric);
  if (metric->reduction == Reduction::mean) return totals.sum / static_cast<double>(totals.values);
  if (metric->reduction != Reduction::f1) return totals.sum;
  if (totals.by_label.size() == 2) return totals.by_label.back().f1();
  double sum = 0;
  double labels = 0;
  for (const LabelCounts& label : totals.by_label) {
    sum += label.f1();
    labels += label.mentions > 0 ? 1 : 0;
  }
  return sum / labels;
}

}  // namespace lockstep
