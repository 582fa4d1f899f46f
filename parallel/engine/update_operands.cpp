#include "parallel/engine/update_operands.hpp"

namespace lockstep {

UpdateOperands::UpdateOperands(RankContext& rank, const WeightStore& weights,
                               const GradientStore& gradients)
    : rank_(rank), weights_(weights), gradients_(gradients), states_(rank.group_count()) {
  const Tier tier = rank.placement.homes.optimizer;
  for (const GroupId group : rank.groups(Groups::trained)) {
    states_[group] = {weights.master(group)};
    for (const State& own : std::span(rank.states[group]).subspan(1)) {
      // A chunk's scales are too few to fill pages of the disk.
      const bool stays_on_host = tier == Tier::disk && own.type == StateType::scales;
      states_[group].push_back(rank.arena.zeros(stays_on_host ? Tier::host : tier, "optimizer",
                                                own.bytes_of(rank.maps[group].shard_elements())));
    }
  }
}

UpdateOperands::Operand UpdateOperands::compute_weights(GroupId group) const {
  return rank_.storage[group].master == GroupStorage::Master::separate ? rounded_weights : master;
}

OperandStream::Job UpdateOperands::job_of(GroupId group, Half half) const {
  using Use = OperandStream::Use;
  const bool rounds = compute_weights(group) == rounded_weights;
  OperandStream::Job job{group,
                         {{gradients_.totals(group), Use::read},
                          {rounds ? weights_.compute_shard(group) : Extent{}, Use::written}}};
  for (const Extent& shard : states_[group]) job.operands.push_back({shard, Use::updated});
  for (std::size_t operand = 0; operand < job.operands.size(); ++operand) {
    const bool is_of_weights = operand == rounded_weights || operand == master;
    if (half == (is_of_weights ? Half::moments : Half::weights)) job.operands[operand].shard = {};
  }
  return job;
}

UpdateSlice UpdateOperands::slice_of(GroupId group, const OperandStream::Places& places,
                                     const Piece& piece) const {
  std::vector<std::byte*> states;
  for (std::size_t number = 1; number < states_[group].size(); ++number) {
    const Index offset = rank_.states[group][number].bytes_of(piece.offset);
    states.push_back(places[master + number].elements<std::byte>(offset));
  }
  const StorageType type = rank_.storage[group].type;
  return {
      rank_.model.tensors[piece.tensor],
      piece.first,
      piece.count,
      gradients_.totals_in(group, places[gradient], piece.offset),
      places[master].elements<float>(piece.offset),
      std::move(states),
      type.matrix(type.slice(places[rounded_weights], piece.offset, piece.count), 1, piece.count)};
}

}  // namespace lockstep
