#include "model/parts/routing.hpp"

namespace lockstep {

void Routing::carve(Carver& of_indices, Carver& of_values, DType dtype, Index token_count,
                    bool keeps_up) {
  const Index rows = token_count * shape.chosen;
  for (std::int32_t** indices : {&choices, &places, &tokens})
    *indices = of_indices.array<std::int32_t>(rows);
  input = of_values.matrix(dtype, token_count, shape.hidden);
  logits = of_values.matrix(DType::fp32, token_count, shape.experts);
  weights = of_values.matrix(DType::fp32, rows, 1);
  up = keeps_up ? of_values.matrix(dtype, rows, shape.up_width) : Matrix{};
}

void Routing::carve_gradients(Carver& memory, Index token_count) {
  d_input = memory.matrix(DType::fp32, token_count, shape.hidden);
  d_weights = memory.matrix(DType::fp32, token_count * shape.chosen, 1);
}

BalanceLoss::BalanceLoss(std::span<const std::int64_t> choices, Index decisions) {
  const double squared = static_cast<double>(decisions) * static_cast<double>(decisions);
  for (const std::int64_t count : choices)
    slopes_.push_back(static_cast<double>(std::ssize(choices) * count) / squared);
}

void BalanceLoss::count(std::span<const Routing> blocks, std::span<std::int64_t> choices) {
  for (const Routing& block : blocks) {
    for (Index expert = 0; expert < std::ssize(choices); ++expert)
      choices[expert] += block.rows_of(expert);
  }
}

double BalanceLoss::of(std::span<const Routing> blocks) const {
  double loss = 0;
  for (const Routing& block : blocks) {
    for (std::size_t expert = 0; expert < slopes_.size(); ++expert)
      loss += slopes_[expert] * block.probability_sums[expert];
  }
  return loss;
}

void BalanceLoss::weigh(std::span<Routing> blocks, double weight) const {
  std::vector<float> weighted;
  for (const double slope : slopes_) weighted.push_back(static_cast<float>(weight * slope));
  if (weight == 0) weighted.clear();
  for (Routing& block : blocks) block.probability_slopes = weighted;
}

}  // namespace lockstep
