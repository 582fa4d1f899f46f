#include "parallel/engine/weight_store.hpp"

#include <algorithm>
#include <utility>

#include "model/kernels/host/optimizer.hpp"

namespace lockstep {
namespace {

constexpr Index buffer_elements = Index{1} << 18;
constexpr Index float_bytes = sizeof(float);

/// Masters come from another tier in stretches of this size, each of which keeps the disk busy.
constexpr Index arriving_bytes = 2 * Mover::piece_bytes * DiskQueue::depth;

}  // namespace

WeightStore::WeightStore(RankContext& rank, WeightStore* lender)
    : rank_(rank),
      lender_(lender),
      arrivals_(rank.model.unit_count()),
      table_(rank.model.tensors.size()),
      buffer_(rank.arena.allocate(Tier::host, "transfer buffers",
                                  master_type.bytes_of(buffer_elements))),
      mover_(rank.arena, false) {
  groups_.resize(rank.group_count());
  Index largest_rounded = 0;
  for (GroupId id = 0; id < rank.group_count(); ++id) {
    allocate(id);
    if (is_rounded_on_arrival(id))
      largest_rounded = std::max(largest_rounded, groups_[id].shard.bytes);
  }
  const auto by_unit = [&](auto bytes_of) {
    return rank.unit_bytes(Groups::all, std::bind_front(bytes_of, this));
  };
  converted_ = rank.arena.allocate(Tier::device, "converted weights",
                                   std::ranges::max(by_unit(&WeightStore::converted_bytes)));
  const Tier tier = rank.placement.homes.weights;
  if (tier == Tier::device && !rank.placement.shards_weights()) return;
  window_.emplace(rank.copies, "transfer buffers", by_unit(&WeightStore::bytes_in_window), tier);
  has_room_to_hold_ = rank.placement.gathers_once && rank.work.cache_sequences > 0;
  for (GroupId id = 0; has_room_to_hold_ && id < rank.group_count(); ++id)
    groups_[id].held = rank.arena.allocate(Tier::device, "gathered weights", bytes_in_window(id));
  if (tier == Tier::device) return;
  arriving_masters_ = rank.arena.allocate(Tier::device, "transfer buffers",
                                          std::min(largest_rounded, arriving_bytes));
}

void WeightStore::allocate(GroupId id) {
  const Placement& placement = rank_.placement;
  const Index shard_elements = rank_.maps[id].shard_elements();
  const bool stays = rank_.stays_on_device(id);
  const bool is_sharded = placement.shards_weights() && !stays;
  const Tier tier = stays ? Tier::device : placement.homes.weights;
  const GroupStorage::Master master = rank_.storage[id].master;
  Group& group = groups_[id];
  group.is_windowed = is_sharded || tier != Tier::device;
  group.home = rank_.arena.allocate(
      tier, "weights", type_of(id).bytes_of(is_sharded ? shard_elements : rank_.held_elements(id)));
  group.shard = is_sharded ? group.home : rank_.own_shard(id, group.home);
  if (master == GroupStorage::Master::shared) {
    group.master = group.shard;
  } else if (master == GroupStorage::Master::separate) {
    group.master = rank_.arena.allocate(placement.homes.optimizer, "optimizer",
                                        master_type.bytes_of(shard_elements));
  }
  // What the layout would not keep stands in for a part of the window.
  if (stays && placement.compact_weights && master == GroupStorage::Master::separate) {
    rank_.arena.rebook(tier, "weights", "transfer buffers", group.home.bytes);
  } else if (stays && placement.shards_weights()) {
    rank_.arena.rebook(tier, "weights", "transfer buffers", group.home.bytes - group.shard.bytes);
  }
  // A dry run stands for a later step, by which a frozen group has had its one gather.
  group.has_other_shards =
      rank_.arena.is_dry() && !is_sharded && rank_.is_among(id, Groups::frozen);
}

bool WeightStore::is_rounded_on_arrival(GroupId group) const {
  return groups_[group].is_windowed && type_of(group) == master_type &&
         rank_.work.dtype != DType::fp32;
}

StorageType WeightStore::type_on_device(GroupId group) const {
  return is_rounded_on_arrival(group) ? StorageType(rank_.work.dtype) : type_of(group);
}

Index WeightStore::bytes_in_window(GroupId group) const {
  return groups_[group].is_windowed ? type_on_device(group).bytes_of(rank_.held_elements(group))
                                    : 0;
}

Index WeightStore::converted_bytes(GroupId group) const {
  const StorageType wanted(rank_.work.dtype);
  return type_on_device(group) == wanted ? 0 : wanted.bytes_of(rank_.held_elements(group));
}

void WeightStore::copy_now(const Extent& from, const Extent& to) {
  rank_.arena.fence_kernels();
  const Copy copy{from, to};
  mover_.move({&copy, 1});
}

std::uint64_t WeightStore::load(const TensorSource& source, const Nf4Source& quantised,
                                Groups which) {
  const std::span<float> buffer = buffer_.as<float>();
  std::uint64_t digest = 0;
  frozen_hashes_.assign(table_.size(), 0);
  for (const Chunk& chunk : rank_.chunks(which, buffer_elements)) {
    std::ranges::fill(buffer.first(chunk.count), 0.0F);
    if (type_of(chunk.group) == StorageType::nf4()) {
      load_quantised(chunk, quantised);
      continue;
    }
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

void WeightStore::load_quantised(const Chunk& chunk, const Nf4Source& source) {
  constexpr StorageType type = StorageType::nf4();
  for (const Piece& piece : rank_.pieces(chunk)) {
    source(rank_.model.tensors[piece.tensor], piece.first,
           type.slice(buffer_, piece.offset, piece.count).as<Nf4Block>());
  }
  copy_now(type.slice(buffer_, 0, chunk.count), rank_.part_of(groups_[chunk.group].shard, chunk));
  hash_buffer(chunk, rank_.shard(), type, frozen_hashes_);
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

  start_updates();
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
  start_updates();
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
  group.ready = group.is_windowed ? changed : rank_.gather_shards(id, group.home, changed);
  group.has_other_shards = !group.is_windowed;
  converted_unit_.reset();
  if (window_) window_->forget_all();
}

void WeightStore::publish(GroupId id, Update update) {
  if (groups_[id].shard.tier != Tier::disk) return publish(id, update({}));
  publish(id, Event());
  groups_[id].pending_update = std::move(update);
}

void WeightStore::start_updates() {
  for (Group& group : groups_) {
    if (group.pending_update) group.ready = std::exchange(group.pending_update, {})({});
  }
}

Extent WeightStore::place_of(int unit, GroupId group) const {
  if (!groups_[group].is_windowed) return groups_[group].home;
  if (is_holding_) return groups_[group].held;
  return rank_.group_in(window_.value().place_of(unit), unit, Groups::all, group,
                        std::bind_front(&WeightStore::bytes_in_window, this));
}

bool WeightStore::hold() {
  if (!has_room_to_hold_) return !window_ || rank_.placement.shard_size == 1;
  for (int unit = 0; unit < rank_.model.unit_count(); ++unit) {
    prefetch(unit);
    rank_.wait(arrivals_[unit], Awaited::weights);
    if (unit + 1 < rank_.model.unit_count()) prefetch(unit + 1);
    for (const GroupId id : rank_.model.unit(unit).groups()) {
      if (groups_[id].is_windowed)
        rank_.copies.guard([&] { copy_now(place_of(unit, id), groups_[id].held); });
    }
  }
  is_holding_ = true;
  return true;
}

void WeightStore::prefetch(int unit) {
  if (is_holding_) return;
  if (lender_ != nullptr) lender_->prefetch(unit);
  const std::vector<GroupId>& ids = rank_.model.unit(unit).groups();
  const auto is_windowed = [&](GroupId id) { return groups_[id].is_windowed; };
  if (std::ranges::none_of(ids, is_windowed) || window_.value().holds(unit)) return;
  window_.value().claim(unit);
  for (const GroupId id : ids) {
    if (is_windowed(id)) fetch(unit, id);
  }
}

void WeightStore::fetch_own_shard(int unit, GroupId id, const Extent& place) {
  const auto round = [this](const DeviceLink& link, const Extent& from, const Extent& to) {
    rank_.machine().kernels.round_weights(
        link, from.elements<float>(),
        StorageType(rank_.work.dtype).matrix(to, 1, std::ssize(from.as<float>())));
  };
  const Narrowing rounding =
      is_rounded_on_arrival(id) ? Narrowing{arriving_masters_, round} : Narrowing{};
  Group& group = groups_[id];
  if (!group.pending_update) {
    window_.value().fetch(unit, {{group.shard, place}}, group.ready, rounding);
    return;
  }
  group.ready = std::exchange(
      group.pending_update,
      {})([&](const Chunk& chunk, const Extent& values, const Event& updated) {
    return window_.value().fetch(unit, {{values, rank_.part_of(place, chunk)}}, updated, rounding);
  });
}

void WeightStore::fetch(int unit, GroupId id) {
  Window& window = window_.value();
  Group& group = groups_[id];
  const Extent whole = place_of(unit, id);
  if (group.has_other_shards && group.home.bytes > group.shard.bytes) {
    arrivals_[unit] = window.fetch(unit, {{group.home, whole}}, group.ready);
    return;
  }
  fetch_own_shard(unit, id, rank_.own_shard(id, whole));
  arrivals_[unit] =
      window.then(unit, [&](const Event& own) { return rank_.gather_shards(id, whole, own); });
  // Below stage 3 a group is gathered once a step, and kept whole at its home. The rank's own shard
  // is there already, and a save may be reading it.
  if (group.home.bytes > group.shard.bytes) {
    const Index before = group.shard.offset - group.home.offset;
    const Index end = before + group.shard.bytes;
    const auto part = [&](Index first, Index count) {
      return Copy{whole.slice(first, count), group.home.slice(first, count)};
    };
    group.ready =
        group.ready + window.release(unit, {part(0, before), part(end, whole.bytes - end)});
    group.has_other_shards = true;
  }
}

void WeightStore::convert(const TensorSpec& tensor, const Extent& stored, const Matrix& out) const {
  rank_.copies.count({.within_device = stored.bytes + tensor.elements() * size_of(out.dtype)});
  if (!rank_.computes()) return;
  const Compute compute = rank_.compute();
  if (!tensor.nf4)
    return compute.kernels.convert(compute.space, master_type.matrix(stored, out.rows, out.columns),
                                   out);
  compute.kernels.decode_nf4(
      compute.space,
      {stored.elements<Nf4Block>(), *tensor.nf4, {out, tensor.role == Role::turned_layer}});
}

void WeightStore::borrow(int unit) {
  const std::vector<Matrix>& lent = lender_->acquire(unit);
  for (const GroupId group : lender_->rank_.groups_of(unit, Groups::frozen)) {
    for (const TensorId id : lender_->rank_.model.groups[group]) table_[id] = lent[id];
  }
}

const std::vector<Matrix>& WeightStore::acquire(int unit) {
  prefetch(unit);
  if (lender_ != nullptr) borrow(unit);
  const StorageType wanted(rank_.work.dtype);
  const bool is_converted = converted_unit_ == unit;
  for (const GroupId group : rank_.model.unit(unit).groups()) {
    rank_.wait(groups_[group].is_windowed ? arrivals_[unit] : groups_[group].ready,
               Awaited::weights);
    const Extent whole = place_of(unit, group);
    const bool converts = converted_bytes(group) > 0;
    const Extent usable = converts
                              ? rank_.group_in(converted_, unit, Groups::all, group,
                                               std::bind_front(&WeightStore::converted_bytes, this))
                              : whole;
    if (converts) converted_unit_ = unit;
    for (const auto& [id, offset, elements] : rank_.held_entries(group)) {
      const TensorSpec& tensor = rank_.model.tensors[id];
      table_[id] =
          wanted.matrix(wanted.slice(usable, offset, elements), tensor.rows(), tensor.columns());
      if (converts && !is_converted)
        convert(tensor, type_on_device(group).slice(whole, offset, elements), table_[id]);
    }
  }
  return table_;
}

}  // namespace lockstep
