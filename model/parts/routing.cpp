#include "model/parts/routing.hpp"

namespace lockstep {
namespace {

/// By expert: the loss's derivative by any one token's probability for it.
std::vector<double> balance_slopes(std::span<const Routing> blocks) {
  const RoutingShape& shape = blocks.front().shape;
  const auto decisions = static_cast<double>(std::ssize(blocks) * blocks.front().input.rows);
  std::vector<double> slopes(shape.experts);
  for (Index expert = 0; expert < shape.experts; ++expert) {
    Index count = 0;
    for (const Routing& block : blocks) count += block.rows_of(expert);
    slopes[expert] = static_cast<double>(shape.experts * count) / (decisions * decisions);
  }
  return slopes;
}

}  // namespace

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

double balance_loss(std::span<const Routing> blocks) {
  const std::vector<double> slopes = balance_slopes(blocks);
  double loss = 0;
  for (const Routing& block : blocks) {
    for (std::size_t expert = 0; expert < slopes.size(); ++expert)
      loss += slopes[expert] * block.probability_sums[expert];
  }
  return loss;
}

void weigh_balance(std::span<Routing> blocks, double weight) {
  std::vector<float> weighted;
  for (const double slope : balance_slopes(blocks))
    weighted.push_back(static_cast<float>(weight * slope));
  if (weight == 0) weighted.clear();
  for (Routing& block : blocks) block.probability_slopes = weighted;
}

}  // namespace lockstep
