#pragma once

#include "parallel/gradient_store.hpp"
#include "parallel/weight_store.hpp"

namespace lockstep {

/// AdamW on this rank's shard. All calls are collective.
class Optimizer {
 public:
  Optimizer(RankContext& rank, WeightStore& weights, GradientStore& gradients,
            const AdamWSettings& settings);

  /// The norm of the whole model's gradient.
  double gradient_norm();
  /// Clips, updates, clears the gradients and publishes the new weights.
  void update(double rate, double gradient_norm);
  /// The sum of the hashes of all blocks of all master weights.
  std::uint64_t digest();

 private:
  RankContext& rank_;
  WeightStore& weights_;
  GradientStore& gradients_;
  AdamWSettings settings_;
  Index updates_ = 0;
  std::vector<float*> first_moments_;
  std::vector<float*> second_moments_;
  std::vector<std::vector<Piece>> pieces_;
  Index blocks_ = 0;
  double* block_squares_ = nullptr;
  std::uint64_t* block_hashes_ = nullptr;
};

}  // namespace lockstep
