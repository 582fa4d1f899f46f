#include "parallel/engine/routing_store.hpp"

#include <algorithm>

namespace lockstep {
namespace {

std::vector<int> routed_blocks(const Model& model, const Stages& stages) {
  std::vector<int> blocks(stages.count(), -1);
  for (int stage = 0, count = 0; stage + 1 < stages.count(); ++stage) {
    if (model.layers[stages.first_unit(stage)]->routes()) blocks[stage] = count++;
  }
  return blocks;
}

std::optional<Tier> home_of_routing(const RankContext& rank, const WaveShape& shape) {
  if (!rank.model.routing) return Tier::device;  // It then needs no window, and no threads for one.
  return shape.trains ? std::optional(rank.placement.homes.activations) : std::nullopt;
}

}  // namespace

RoutingStore::RoutingStore(RankContext& rank, const WaveShape& shape, const Stages& stages)
    : rank_(rank),
      shape_(shape),
      blocks_(routed_blocks(rank.model, stages)),
      memory_(rank, shape.lanes(), largest_bytes(), home_of_routing(rank, shape)),
      lanes_(rank.arena.is_dry() ? 0 : shape.lanes()) {
  if (!rank.model.routing) return;
  Routing routing{rank.model.routing.value()};
  for (std::vector<Routing>& blocks : lanes_) blocks.assign(std::ranges::max(blocks_) + 1, routing);
  Carver counter;
  if (shape.trains) routing.carve_gradients(counter, shape.of_lane().tokens);
  gradients_ = rank.arena.allocate(Tier::device, "activations",
                                   shape.lanes() * round_up(counter.used(), page_bytes));
}

// The rows that come to a rank's experts from others have no useful bound.
bool RoutingStore::keeps_up() const {
  return shape_.trains && rank_.placement.recompute == Recompute::none &&
         rank_.placement.expert_ranks == 1;
}

Index RoutingStore::bytes_of(int stage, Index tokens) const {
  if (blocks_[stage] < 0) return 0;
  Carver counter;
  Routing{rank_.model.routing.value()}.carve(counter, counter, rank_.work.dtype, tokens,
                                             keeps_up());
  return counter.used();
}

std::vector<Index> RoutingStore::largest_bytes() const {
  std::vector<Index> bytes(blocks_.size());
  for (int stage = 0; stage < std::ssize(bytes); ++stage)
    bytes[stage] = bytes_of(stage, shape_.of_lane().tokens);
  return bytes;
}

void RoutingStore::begin(Index lane, Index tokens) {
  for (int stage = 0; stage < std::ssize(blocks_); ++stage) {
    Routing* routing = of(stage, lane);
    if (routing == nullptr) continue;
    Carver kept = memory_.of(stage, lane).carver();
    routing->carve(kept, kept, rank_.work.dtype, tokens, keeps_up());
    Carver of_gradients = gradients_.part(lane, shape_.lanes()).carver();
    if (shape_.trains) routing->carve_gradients(of_gradients, tokens);
    // A rank with a fault computes nothing, and so routes nothing.
    routing->starts.assign(routing->shape.experts + 1, 0);
    routing->probability_sums.assign(routing->shape.experts, 0);
  }
}

ExpertLoads RoutingStore::no_loads() const {
  const Index experts = rank_.model.routing ? rank_.model.routing->experts : 0;
  return {experts, std::vector<std::int64_t>(experts * std::ssize(lanes_.front()))};
}

void RoutingStore::add_loads(Index lane, ExpertLoads& loads) const {
  auto total = loads.rows.begin();
  for (const Routing& block : lanes_[lane]) {
    for (Index expert = 0; expert < loads.experts; ++expert) *total++ += block.rows_of(expert);
  }
}

}  // namespace lockstep
