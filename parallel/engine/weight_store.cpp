#include "parallel/engine/weight_store.hpp"

#include <algorithm>

#include "model/kernels/host/optimizer.hpp"

namespace lockstep {
namespace {

constexpr Index buffer_elements = Index{1} << 18;
constexpr Index float_bytes = sizeof(float);

RankContext::GroupBytes bytes_of_weights(const RankContext& rank) {
  return [&rank](GroupId id) { return rank.storage[id].type.bytes_of(rank.held_elements(id)); };
}

}  // namespace

WeightStore::WeightStore(RankContext& rank)
    : rank_(rank),
      arrivals_(rank.model.unit_count()),
      table_(rank.model.tensors.size()),
      buffer_(rank.arena.allocate(Tier::host, "transfer buffers",
                                  master_type.bytes_of(buffer_elements))),
      mover_(rank.arena, false) {
  const Homes& homes = rank.placement.homes;
  const bool sharded = rank.placement.shards_weights();
  for (GroupId id = 0; id < rank.group_count(); ++id) {
    const ShardMap& map = rank.maps[id];
    Group& group = groups_.emplace_back();
    const Index elements = sharded ? map.shard_elements() : rank.held_elements(id);
    group.home = rank.arena.allocate(homes.weights, "weights", type_of(id).bytes_of(elements));
    group.shard = sharded ? group.home : rank.own_shard(id, group.home);
    if (rank.storage[id].master == GroupStorage::Master::shared) {
      group.master = group.shard;
    } else if (rank.storage[id].master == GroupStorage::Master::separate) {
      group.master = rank.arena.allocate(homes.optimizer, "optimizer",
                                         master_type.bytes_of(map.shard_elements()));
    }
    // A dry run stands for a later step, by which a frozen group has had its one gather.
    group.has_other_shards = rank.arena.is_dry() && !sharded && rank.is_among(id, Groups::frozen);
  }
  if (sharded || homes.weights != Tier::device) {
    window_.emplace(rank.copies, "transfer buffers",
                    rank.unit_bytes(Groups::all, bytes_of_weights(rank)), homes.weights);
  }
}

void WeightStore::copy_now(const Extent& from, const Extent& to) {
  rank_.arena.fence_kernels();
  const Copy copy{from, to};
  mover_.move({&copy, 1});
}

std::uint64_t WeightStore::load(const TensorSource& source, Groups which) {
  const std::span<float> buffer = buffer_.as<float>();
  std::uint64_t digest = 0;
  frozen_hashes_.assign(table_.size(), 0);
  for (const Chunk& chunk : rank_.chunks(which, buffer_elements)) {
    std::ranges::fill(buffer.first(chunk.count), 0.0F);
    for (const Piece& piece : rank_.pieces(chunk)) {
      const std::span<float> values = buffer.subspan(piece.offset, piece.count);
      source(rank_.model.tensors[piece.tensor], piece.first, values);
      if (rank_.is_among(chunk.group, Groups::frozen)) continue;
      digest += host::digest(values.data(), piece.count, digest_seed(rank_.model, piece));
    }
    load_chunk(chunk, buffer_);
    if (!rank_.is_among(chunk.group, Groups::frozen)) continue;
    hash_buffer(chunk, rank_.shard(), type_of(chunk.group), frozen_hashes_);
  }
  return digest;
}

void WeightStore::load_chunk(const Chunk& chunk, const Extent& buffer) {
  const Group& group = groups_[chunk.group];
  const Extent exact = master_type.slice(buffer, 0, chunk.count);
  if (rank_.storage[chunk.group].master == GroupStorage::Master::separate) {
    copy_now(exact, rank_.part_of(group.master, chunk));
  }
  copy_now(type_of(chunk.group).encode(exact), rank_.part_of(group.shard, chunk));
}

void WeightStore::save(const TensorSink& sink, const std::function<void()>& between_groups) {
  const Topology& topology = rank_.machine().topology;
  const bool writes = topology.world.rank() == 0;
  // A rank with a fault keeps sending and receiving, or the others would hang.
  const auto save_chunk = [&](const Chunk& chunk, int owner) {
    const Extent values = master_type.slice(buffer_, 0, chunk.count);
    if (owner == rank_.shard()) {
      rank_.copies.guard([&] { copy_now(rank_.part_of(master(chunk.group), chunk), values); });
      if (rank_.copies.fault()) std::ranges::fill(values.as<float>(), 0.0F);
    }
    topology.shard.transfer(values.as<std::byte>(), owner, 0);
    if (!writes) return;
    rank_.copies.guard([&] {
      for (const Piece& piece : rank_.maps[chunk.group].pieces(owner, chunk.first, chunk.count)) {
        sink(rank_.model.tensors[piece.tensor], piece.first,
             values.as<float>().subspan(piece.offset, piece.count));
      }
    });
  };

  for (const Group& group : groups_) rank_.wait(group.ready, Awaited::update);
  const std::vector<Chunk> chunks = rank_.chunks(Groups::trained, buffer_elements);
  for (const GroupId group : rank_.groups(Groups::trained)) {
    rank_.meet();
    between_groups();
    for (int owner = 0; owner < topology.shard.size() && topology.data.rank() == 0; ++owner) {
      if (!writes && owner != rank_.shard()) continue;
      for (const Chunk& chunk : chunks) {
        if (chunk.group == group) save_chunk(chunk, owner);
      }
    }
  }
  rank_.meet();
}

void WeightStore::hash_shard(GroupId id, int shard, const Extent& memory, StorageType type,
                             std::span<std::uint64_t> hashes) {
  rank_.wait(groups_[id].ready, Awaited::weights);
  const ShardMap& map = rank_.maps[id];
  for (Index first = 0; first < map.shard_elements(); first += buffer_elements) {
    const Chunk chunk{id, first, std::min(buffer_elements, map.shard_elements() - first)};
    copy_now(rank_.part_of(memory, chunk), type.slice(buffer_, 0, chunk.count));
    hash_buffer(chunk, shard, type, hashes);
  }
}

void WeightStore::hash_buffer(const Chunk& chunk, int shard, StorageType type,
                              std::span<std::uint64_t> hashes) {
  for (const Piece& piece : rank_.maps[chunk.group].pieces(shard, chunk.first, chunk.count)) {
    const Extent values = type.slice(buffer_, piece.offset, piece.count);
    // The hash takes whole floats, and what follows a tensor is undefined.
    memset(values.data() + values.bytes, 0, round_up(values.bytes, float_bytes) - values.bytes);
    hashes[piece.tensor] +=
        host::digest(values.elements<float>(), ceil_div(values.bytes, float_bytes),
                     digest_seed(rank_.model, piece));
  }
}

std::optional<TensorId> WeightStore::changed_frozen_tensor() {
  std::vector<std::uint64_t> hashes(table_.size());
  for (const GroupId id : rank_.groups(Groups::frozen)) {
    hash_shard(id, rank_.shard(), groups_[id].shard, type_of(id), hashes);
  }
  const auto changed = std::ranges::mismatch(hashes, frozen_hashes_).in1;
  if (changed == hashes.end()) return std::nullopt;
  return static_cast<TensorId>(changed - hashes.begin());
}

std::vector<std::uint64_t> WeightStore::master_hashes() {
  std::vector<std::uint64_t> hashes(table_.size());
  for (const GroupId id : rank_.groups(Groups::trained)) {
    hash_shard(id, rank_.shard(), master(id), master_type, hashes);
  }
  return hashes;
}

std::vector<std::uint64_t> WeightStore::weight_hashes() {
  std::vector<std::uint64_t> hashes(table_.size());

  for (const GroupId id : rank_.groups(Groups::all)) {
    const Group& group = groups_[id];
    if (group.home.bytes == group.shard.bytes) {
      hash_shard(id, rank_.shard(), group.shard, type_of(id), hashes);
    } else if (group.has_other_shards) {
      const int shards = rank_.held_shards(id);
      for (int shard = 0; shard < shards; ++shard) {
        hash_shard(id, rank_.first_held_shard(id) + shard, group.home.part(shard, shards),
                   type_of(id), hashes);
      }
    }
  }
  return hashes;
}

void WeightStore::publish(GroupId id, const Event& changed) {
  Group& group = groups_[id];
  group.ready = window_ ? changed : rank_.gather_shards(id, group.home, changed);
  group.has_other_shards = !window_;
  if (window_) window_->forget_all();
}

Extent WeightStore::place_of(int unit, GroupId group) const {
  if (!window_) return groups_[group].home;
  return rank_.group_in(window_->place_of(unit), unit, Groups::all, group, bytes_of_weights(rank_));
}

void WeightStore::prefetch(int unit) {
  if (!window_ || window_->holds(unit)) return;
  window_->claim(unit);
  for (const GroupId group : rank_.model.unit(unit).groups()) fetch(unit, group);
}

void WeightStore::fetch(int unit, GroupId id) {
  Group& group = groups_[id];
  const Extent whole = place_of(unit, id);
  if (group.has_other_shards) {
    arrivals_[unit] = window_->fetch(unit, {{group.home, whole}}, group.ready);
    return;
  }
  window_->fetch(unit, {{group.shard, rank_.own_shard(id, whole)}}, group.ready);
  arrivals_[unit] =
      window_->then(unit, [&](const Event& own) { return rank_.gather_shards(id, whole, own); });
  // Below stage 3 a group is gathered once a step, and kept whole at its home. The rank's own shard
  // is there already, and a save may be reading it.
  if (group.home.bytes > group.shard.bytes) {
    const Index before = group.shard.offset - group.home.offset;
    const Index end = before + group.shard.bytes;
    const auto part = [&](Index first, Index count) {
      return Copy{whole.slice(first, count), group.home.slice(first, count)};
    };
    group.ready = window_->release(unit, {part(0, before), part(end, whole.bytes - end)});
    group.has_other_shards = true;
  }
}

const std::vector<Matrix>& WeightStore::acquire(int unit) {
  prefetch(unit);
  for (const GroupId group : rank_.model.unit(unit).groups()) {
    rank_.wait(window_ ? arrivals_[unit] : groups_[group].ready, Awaited::weights);
    const Extent whole = place_of(unit, group);
    for (const ShardMap::Entry& entry : rank_.held_entries(group)) {
      const TensorSpec& tensor = rank_.model.tensors[entry.tensor];
      const Extent own = type_of(group).slice(whole, entry.offset, entry.elements);
      table_[entry.tensor] = type_of(group).matrix(own, tensor.rows(), tensor.columns());
    }
  }
  return table_;
}

}  // namespace lockstep
