#include "parallel/comm/collectives.hpp"

namespace lockstep {

Topology Topology::create(const Communicator& world, int shard_size, int expert_ranks,
                          int row_ranks) {
  const Communicator node = world.node();
  std::int64_t node_leader = node.rank() == 0 ? world.rank() : 0;
  node.sum({&node_leader, 1});
  const Communicator by_node = world.split(0, static_cast<int>(node_leader));
  const int place = by_node.rank();
  Topology topology{world, by_node.split(place / shard_size, place),
                    by_node.split(place % shard_size, place)};
  if (row_ranks > 1) {
    topology.row_group = place / row_ranks;
    topology.row = by_node.split(topology.row_group, place);
  }
  if (expert_ranks == 1) return topology;
  // Neighbours hold the same experts, so the weights travel less far than the rows.
  const int co_owners = shard_size % expert_ranks == 0 ? shard_size / expert_ranks : 1;
  topology.co_owners = by_node.split(place / co_owners, place);
  topology.experts =
      by_node.split(place / (co_owners * expert_ranks) * co_owners + place % co_owners, place);
  return topology;
}

}  // namespace lockstep
