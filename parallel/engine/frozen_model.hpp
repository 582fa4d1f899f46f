#pragma once

#include "parallel/engine/wave_runner.hpp"

namespace lockstep {

/// A second model in an engine. It has the first one's layout, memory and stream of collectives.
class FrozenModel {
 public:
  FrozenModel(const FrozenWork& work, RankContext& host, WeightStore& hosts_weights,
              const Extent& spare_scratch)
      : role(work.role),
        rank(work.beside(host.work), placement_of(work, host.placement), host),
        weights(rank, work.borrows_frozen_weights ? &hosts_weights : nullptr),
        // A teacher's head works while its student's does.
        waves(rank, weights, no_gradients_, role == ModelRole::teacher ? Extent{} : spare_scratch) {
  }

 private:
  static Placement placement_of(const FrozenWork& work, Placement placement) {
    if (!work.model->routing) placement.expert_ranks = 1;
    return placement;
  }

  std::optional<GradientStore> no_gradients_;

 public:
  const ModelRole role;
  RankContext rank;
  WeightStore weights;
  WaveRunner waves;
};

}  // namespace lockstep
