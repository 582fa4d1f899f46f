#include "parallel/gradient_store.hpp"

namespace lockstep {

GradientStore::GradientStore(RankContext& rank)
    : rank_(rank),
      rejected_(rank.arena.zeros<std::int32_t>("gradients", std::ssize(rank.model.tensors))),
      terms_by_unit_(rank.model.unit_count()),
      table_(rank.model.tensors.size()) {
  const auto allocate = [&](Index count) {
    return std::span(rank.arena.zeros<Fixed>("gradients", count), count);
  };
  for (const ShardMap& map : rank.maps) {
    Group& group = groups_.emplace_back();
    if (rank.placement.shards_gradients()) {
      group.shard = allocate(map.shard_elements());
    } else {
      group.whole = allocate(map.elements());
      group.shard = group.whole.subspan(rank.shard() * map.shard_elements(), map.shard_elements());
    }
  }
  for (int unit = 0; unit < rank.model.unit_count(); ++unit) {
    for (const GroupId group : rank.model.unit(unit).groups()) ++groups_[group].users;
  }
  if (!rank.placement.shards_gradients()) return;
  for (int slot = 0; slot < slot_count; ++slot) {
    slots_[slot].memory = rank.arena.zeros<Fixed>("transfer buffers", rank.slot_elements(slot));
  }
}

template <class Body>
void GradientStore::for_each_group(int unit, const Body& body) {
  Fixed* next = slots_[slot_of(unit)].memory;
  for (const GroupId group : rank_.model.unit(unit).groups()) {
    std::span<Fixed> whole = groups_[group].whole;
    if (rank_.placement.shards_gradients()) {
      whole = std::span(next, rank_.maps[group].elements());
      next += whole.size();
    }
    body(group, whole);
  }
}

void GradientStore::begin_step(std::span<const MicroBatch> batches, Index waves) {
  for (int number = 0; number < rank_.model.unit_count(); ++number) {
    const Unit& unit = rank_.model.unit(number);
    terms_by_unit_[number] = 0;
    for (const MicroBatch& batch : batches) terms_by_unit_[number] += unit.gradient_terms(batch);
  }
  for (Group& group : groups_) group.passes_left = group.users * waves;
}

const std::vector<Accumulator>& GradientStore::open(int unit) {
  empty_slot(slots_[slot_of(unit)]);
  for_each_group(unit, [&](GroupId group, std::span<Fixed> whole) {
    // The units that use a group get equal shares of the integers' range.
    const float limit = term_limit(terms_by_unit_[unit] * groups_[group].users);
    for (const ShardMap::Entry& entry : rank_.maps[group].entries()) {
      table_[entry.tensor] = {&whole[entry.offset], limit, rejected_ + entry.tensor};
    }
  });
  return table_;
}

void GradientStore::close(int unit) {
  Slot& slot = slots_[slot_of(unit)];
  for_each_group(unit, [&](GroupId group, std::span<Fixed> whole) {
    if (rank_.placement.shards_gradients()) {
      slot.unit = unit;
      slot.summed = rank_.start([this, whole] { rank_.collectives.sum_into_shard(whole); });
    } else {
      count_pass(group);
    }
  });
}

// Keeps this rank's shard of a wave's sum, and clears the slot for another unit.
void GradientStore::empty_slot(Slot& slot) {
  if (slot.unit < 0) return;
  const Compute& compute = rank_.compute;
  rank_.stream.wait(slot.summed);
  for_each_group(slot.unit, [&](GroupId group, std::span<Fixed> whole) {
    const std::span<Fixed> shard = groups_[group].shard;
    compute.kernels.add_fixed(compute.space, &whole[rank_.shard() * shard.size()],
                              std::ssize(shard), shard.data());
    fill_zeros(compute.space, whole.data(), std::ssize(whole));
    count_pass(group);
  });
  slot.unit = -1;
}

// After a group's last pass, its remaining sums overlap the backward passes of earlier units.
void GradientStore::count_pass(GroupId id) {
  Group& group = groups_[id];
  if (--group.passes_left > 0) return;
  if (group.whole.size() > group.shard.size()) {
    rank_.start([this, &group] { rank_.collectives.sum_into_shard(group.whole); });
  }
  if (rank_.topology.data.size() > 1) {
    rank_.start([this, &group] { rank_.collectives.sum_replicas(group.shard); });
  }
}

std::optional<TensorId> GradientStore::finish_step() {
  const ExecSpace& space = rank_.compute.space;
  for (Slot& slot : slots_) empty_slot(slot);
  rank_.stream.drain();
  for (const Group& group : groups_) {
    if (group.whole.empty()) continue;
    const Index before = group.shard.data() - group.whole.data();
    const std::span<Fixed> after = group.whole.subspan(before + group.shard.size());
    fill_zeros(space, group.whole.data(), before);
    fill_zeros(space, after.data(), std::ssize(after));
  }

  std::vector<std::int32_t> flags(table_.size());
  download(space, rejected_, flags);
  std::vector<std::int64_t> ranks_rejecting(flags.begin(), flags.end());
  rank_.topology.world.sum(ranks_rejecting);
  for (auto tensor = static_cast<TensorId>(flags.size()) - 1; tensor >= 0; --tensor) {
    if (ranks_rejecting[tensor] != 0) return tensor;
  }
  return std::nullopt;
}

}  // namespace lockstep
