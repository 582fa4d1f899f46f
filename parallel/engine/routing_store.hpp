#pragma once

#include <span>
#include <vector>

#include "parallel/engine/activation_store.hpp"
#include "parallel/engine/stages.hpp"
#include "parallel/engine/wave_shape.hpp"

namespace lockstep {

/// How the tokens of a step were routed, over all ranks.
struct ExpertLoads {
  Index experts = 0;
  std::vector<std::int64_t> rows = {};  ///< By block with experts, and then by expert.
};

/// The `Routing` of every block with experts, for every lane of a wave. It lasts from the forward
/// pass to the backward pass even under recomputation, so nothing is routed or counted twice.
class RoutingStore {
 public:
  RoutingStore(RankContext& rank, const WaveShape& shape, const Stages& stages);

  /// By stage, and used like the other activations.
  ActivationStore& memory() { return memory_; }
  Index bytes_of(int stage, Index tokens) const;

  /// Lays out a lane's memory for its next chunk.
  void begin(Index lane, Index tokens);
  /// Null for a stage without experts.
  Routing* of(int stage, Index lane) {
    return blocks_[stage] < 0 ? nullptr : &lanes_[lane][blocks_[stage]];
  }
  std::span<Routing> of(Index lane) { return lanes_[lane]; }

  ExpertLoads no_loads() const;
  void add_loads(Index lane, ExpertLoads& loads) const;

 private:
  bool keeps_up() const;
  std::vector<Index> largest_bytes() const;

  RankContext& rank_;
  const WaveShape& shape_;
  std::vector<int> blocks_;  ///< By stage: its number among those with experts, or -1.
  ActivationStore memory_;
  std::vector<std::vector<Routing>> lanes_;
  Extent gradients_;  ///< A part for each lane, which one block after another uses.
};

}  // namespace lockstep
