#include "model/objectives/advantages.hpp"

#include <cmath>

namespace lockstep {
namespace {

/// Calls `visit(first, end)` with the targets of each row that is not plain text.
template <class Visit>
void for_each_sampled_row(const MicroBatch& batch, const Visit& visit) {
  const std::vector<Index> starts = batch.target_starts();
  for (std::size_t row = 0; row + 1 < starts.size(); ++row) {
    if (batch.guidance.context_targets[row] == 0) visit(starts[row], starts[row + 1]);
  }
}

}  // namespace

Spread Spread::of(std::span<const double> values) {
  if (values.empty()) return {};
  const auto count = static_cast<double>(values.size());
  double sum = 0;
  for (const double value : values) sum += value - values.front();
  const double mean = values.front() + sum / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return {mean, count > 1 ? squares / (count - 1) : 0};
}

std::vector<double> group_advantages(std::span<const double> rewards) {
  const auto [mean, variance] = Spread::of(rewards);
  std::vector<double> advantages;
  advantages.reserve(rewards.size());
  for (const double reward : rewards)
    advantages.push_back((reward - mean) / (std::sqrt(variance) + 1e-4));
  return advantages;
}

void add_minillm_advantages(std::span<MicroBatch> step,
                            std::span<const std::vector<float>> of_teacher, double discount) {
  std::vector<double> all;
  for (std::size_t number = 0; number < step.size(); ++number) {
    Guidance& guidance = step[number].guidance;
    guidance.advantages.assign(step[number].targets(), 0);
    for_each_sampled_row(step[number], [&](Index first, Index end) {
      double later = 0;
      for (Index target = end - 1; target >= first; --target) {
        later = double{of_teacher[number][target]} - guidance.sampled[target] + discount * later;
        all.push_back(guidance.advantages[target] = later / static_cast<double>(end - target));
      }
    });
  }
  const Spread spread = Spread::of(all);
  for (MicroBatch& batch : step) {
    for (double& advantage : batch.guidance.advantages)
      advantage = (advantage - spread.mean) / std::sqrt(spread.variance + 1e-8);
  }
}

void weigh_plain_text(std::span<MicroBatch> step, double text_weight) {
  double targets = 0;
  double sampled = 0;
  for (const MicroBatch& batch : step) {
    targets += static_cast<double>(batch.targets());
    for_each_sampled_row(
        batch, [&](Index first, Index end) { sampled += static_cast<double>(end - first); });
  }
  for (MicroBatch& batch : step) {
    batch.guidance.main_weight = sampled > 0 ? targets / sampled : 0;
    batch.guidance.text_weight =
        sampled < targets ? text_weight * targets / (targets - sampled) : 0;
  }
}

}  // namespace lockstep
