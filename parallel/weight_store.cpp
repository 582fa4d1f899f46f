#include "parallel/weight_store.hpp"

namespace lockstep {
namespace {

/// Cuts a piece into parts that fit a small host buffer.
template <class Body>
void for_each_part(const Piece& piece, std::vector<float>& buffer, const Body& body) {
  constexpr Index staging_elements = Index{1} << 20;
  for (Index done = 0; done < piece.count; done += staging_elements) {
    buffer.resize(std::min(staging_elements, piece.count - done));
    body(piece.first + done, piece.offset + done);
  }
}

}  // namespace

WeightStore::WeightStore(RankContext& rank) : rank_(rank), table_(rank.model.tensors.size()) {
  for (const ShardMap& map : rank.maps) {
    Group& group = groups_.emplace_back();
    const Index elements = map.shard_elements();
    if (rank.placement.shards_weights()) {
      group.shard = allocate("weights", elements);
    } else {
      group.whole = allocate("weights", map.elements());
      group.shard = group.whole.column_range(rank.shard() * elements, elements);
    }
    group.master = rank.compute.dtype == DType::fp32 ? group.shard.floats()
                                                     : rank.arena.zeros<float>("weights", elements);
  }
  if (!rank.placement.shards_weights()) return;
  for (int slot = 0; slot < slot_count; ++slot) {
    slots_[slot].memory = allocate("transfer buffers", rank.slot_elements(slot));
  }
}

Matrix WeightStore::allocate(const std::string& purpose, Index elements) {
  const DType dtype = rank_.compute.dtype;
  return rank_.arena.region(purpose, elements * size_of(dtype)).matrix(dtype, 1, elements);
}

void WeightStore::load(const TensorSource& source) {
  const Compute& compute = rank_.compute;
  std::vector<float> buffer;
  for (GroupId id = 0; id < rank_.group_count(); ++id) {
    const Group& group = groups_[id];
    for (const Piece& piece : rank_.maps[id].pieces(rank_.shard())) {
      for_each_part(piece, buffer, [&](Index first, Index offset) {
        source(rank_.model.tensors[piece.tensor], first, buffer);
        upload(compute.space, buffer, group.master + offset);
        if (compute.dtype == DType::fp32) return;
        const Index count = std::ssize(buffer);
        compute.kernels.convert(compute.space,
                                Matrix::dense(group.master + offset, DType::fp32, 1, count),
                                group.shard.column_range(offset, count));
      });
    }
  }
}

void WeightStore::save(const TensorSink& sink) {
  const Topology& topology = rank_.topology;
  const bool writes = topology.world.rank() == 0;
  std::exception_ptr failure;
  std::vector<float> buffer;
  const auto save_piece = [&](GroupId group, int owner, const Piece& piece) {
    for_each_part(piece, buffer, [&](Index first, Index offset) {
      if (owner == rank_.shard()) download(rank_.compute.space, master(group) + offset, buffer);
      topology.shard.transfer(std::as_writable_bytes(std::span(buffer)), owner, 0);
      try {
        if (writes && !failure) sink(rank_.model.tensors[piece.tensor], first, buffer);
      } catch (const std::exception&) {
        failure = std::current_exception();  // Keep receiving, or the senders would hang.
      }
    });
  };

  rank_.stream.drain();
  for (GroupId group = 0; group < rank_.group_count() && topology.data.rank() == 0; ++group) {
    for (int owner = 0; owner < topology.shard.size(); ++owner) {
      if (!writes && owner != rank_.shard()) continue;
      for (const Piece& piece : rank_.maps[group].pieces(owner)) save_piece(group, owner, piece);
    }
  }
  topology.world.together([&] {
    if (failure) std::rethrow_exception(failure);
  });
}

Event WeightStore::start_gather(const Matrix& whole) {
  const std::span bytes(static_cast<std::byte*>(whole.data), whole.columns * size_of(whole.dtype));
  return rank_.start([this, bytes] { rank_.collectives.gather_shards(bytes); });
}

void WeightStore::publish(GroupId group) {
  if (rank_.placement.shards_weights()) {
    for (Slot& slot : slots_) slot.unit = -1;
  } else if (rank_.topology.shard.size() > 1) {
    groups_[group].ready = start_gather(groups_[group].whole);
  }
}

void WeightStore::prefetch(int unit) {
  Slot& slot = slots_[slot_of(unit)];
  if (!rank_.placement.shards_weights() || slot.unit == unit) return;
  const Compute& compute = rank_.compute;
  rank_.stream.wait(slot.ready);
  rank_.arena.discard(slot.memory.data, slot.memory.columns * size_of(compute.dtype));
  slot.unit = unit;
  Index offset = 0;
  for (const GroupId group : rank_.model.unit(unit).groups()) {
    const Matrix& shard = groups_[group].shard;
    const Matrix whole = slot.memory.column_range(offset, rank_.maps[group].elements());
    copy_bytes(compute.space, shard.data, whole.address(0, rank_.shard() * shard.columns),
               shard.columns * size_of(compute.dtype));
    slot.ready = start_gather(whole);
    offset += whole.columns;
  }
}

const std::vector<Matrix>& WeightStore::acquire(int unit) {
  prefetch(unit);
  const Slot& slot = slots_[slot_of(unit)];
  Index offset = 0;
  for (const GroupId group : rank_.model.unit(unit).groups()) {
    if (rank_.placement.shards_weights()) {
      rank_.stream.wait(slot.ready);
      point_table_at(group, slot.memory.column_range(offset, rank_.maps[group].elements()));
      offset += rank_.maps[group].elements();
    } else {
      rank_.stream.wait(groups_[group].ready);
      point_table_at(group, groups_[group].whole);
    }
  }
  return table_;
}

void WeightStore::point_table_at(GroupId group, const Matrix& whole) {
  for (const ShardMap::Entry& entry : rank_.maps[group].entries()) {
    const TensorSpec& tensor = rank_.model.tensors[entry.tensor];
    table_[entry.tensor] =
        Matrix::dense(whole.address(0, entry.offset), whole.dtype, tensor.rows(), tensor.columns());
  }
}

}  // namespace lockstep
