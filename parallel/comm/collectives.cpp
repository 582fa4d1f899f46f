#include "parallel/comm/collectives.hpp"

namespace lockstep {

Topology Topology::create(const Communicator& world, int shard_size) {
  const Communicator node = world.node();
  std::int64_t node_leader = node.rank() == 0 ? world.rank() : 0;
  node.sum({&node_leader, 1});
  const Communicator by_node = world.split(0, static_cast<int>(node_leader));
  const int place = by_node.rank();
  return {world, by_node.split(place / shard_size, place),
          by_node.split(place % shard_size, place)};
}

}  // namespace lockstep
