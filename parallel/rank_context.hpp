#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "model/model.hpp"
#include "offload/arena.hpp"
#include "offload/stream.hpp"
#include "parallel/collectives.hpp"
#include "parallel/placement.hpp"
#include "parallel/shard_map.hpp"

namespace lockstep {

/// Whole groups pass through this many buffers, so one is filled while another is in use.
inline constexpr int slot_count = 2;
inline int slot_of(int unit) { return unit % slot_count; }

/// What the parts of one rank's engine share.
struct RankContext {
  const Model& model;
  Compute compute;
  const Topology& topology;
  Collectives& collectives;
  Placement placement;
  std::vector<ShardMap> maps;  ///< By GroupId.
  Arena arena;
  /// Carries every collective on weights and gradients. It must be drained before the computing
  /// thread uses a communicator itself.
  Stream stream;

  RankContext(const Model& given_model, const Compute& given_compute,
              const Topology& given_topology, Collectives& given_collectives,
              const Placement& given_placement);

  int shard() const { return topology.shard.rank(); }
  int group_count() const { return static_cast<int>(maps.size()); }

  /// Elements that hold all groups of any unit that uses this slot.
  Index slot_elements(int slot) const;

  /// Starts `transfer` once the kernels launched so far have finished.
  Event start(std::function<void()> transfer);
};

}  // namespace lockstep
