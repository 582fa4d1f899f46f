#include "parallel/rank_context.hpp"

namespace lockstep {
namespace {

std::optional<std::uint64_t> seed_of_rank(std::optional<std::uint64_t> seed, int rank) {
  if (seed) *seed = (*seed << 20) + rank;
  return seed;
}

}  // namespace

RankContext::RankContext(const Model& given_model, const Compute& given_compute,
                         const Topology& given_topology, Collectives& given_collectives,
                         const Placement& given_placement)
    : model(given_model),
      compute(given_compute),
      topology(given_topology),
      collectives(given_collectives),
      placement(given_placement),
      arena(compute.space, placement.stress_seed.has_value()),
      stream(seed_of_rank(placement.stress_seed, topology.world.rank())) {
  for (const auto& group : model.groups) {
    maps.emplace_back(model.tensors, group, topology.shard.size());
  }
}

Index RankContext::slot_elements(int slot) const {
  Index largest = 0;
  for (int unit = slot; unit < model.unit_count(); unit += slot_count) {
    Index elements = 0;
    for (const GroupId group : model.unit(unit).groups()) elements += maps[group].elements();
    largest = std::max(largest, elements);
  }
  return largest;
}

Event RankContext::start(std::function<void()> transfer) {
  fence(compute.space);
  return stream.submit(std::move(transfer));
}

}  // namespace lockstep
