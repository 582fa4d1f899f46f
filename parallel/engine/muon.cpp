#include "parallel/engine/muon.hpp"

#include <algorithm>
#include <cmath>

#include "parallel/engine/newton_schulz.hpp"

namespace lockstep {
namespace {

constexpr StorageType direction_type(DType::bf16);

std::vector<OperandStream::Job> halves_of(const UpdateOperands& operands,
                                          const std::vector<GroupId>& groups) {
  std::vector<OperandStream::Job> jobs;
  for (const GroupId group : groups) {
    jobs.push_back(operands.job_of(group, UpdateOperands::Half::moments));
    jobs.push_back(operands.job_of(group, UpdateOperands::Half::weights));
  }
  return jobs;
}

/// An orthogonal matrix's elements shrink as it grows, and the rate makes up for that.
double shape_factor(const MuonSettings& settings, const TensorSpec& tensor) {
  const auto rows = static_cast<double>(tensor.rows());
  const auto columns = static_cast<double>(tensor.columns());
  return settings.matches_adamw ? 0.2 * std::sqrt(std::max(rows, columns))
                                : std::sqrt(std::max(1.0, rows / columns));
}

/// With its padding, since kernels share a matrix among their threads by rows.
Matrix in_blocks(void* data, DType dtype, Index count) {
  return Matrix::dense(data, dtype, ceil_div(count, block_size), block_size);
}

}  // namespace

Muon::Muon(RankContext& rank, WeightStore& weights, const UpdateOperands& operands,
           const std::vector<GroupId>& groups)
    : rank_(rank),
      weights_(weights),
      operands_(operands),
      settings_(rank.work.optimization.value().muon.value()),
      stream_(rank, Tier::device, halves_of(operands, groups)),
      digest_(rank, stream_.longest_chunk()) {
  Index largest = 0;
  Index scratch_bytes = 0;
  Index free_seats = 0;
  for (const GroupId group : groups) {
    const Index matrices = std::ssize(most_entries(group));
    if (matrices > free_seats || seats(group) != seats(rounds_.back().groups.front())) {
      rounds_.emplace_back();
      free_seats = seats(group);
    }
    rounds_.back().groups.push_back(group);
    free_seats -= matrices;
    largest = std::max(largest, rank.held_elements(group));
    for (const ShardMap::Entry& entry : most_entries(group)) {
      scratch_bytes = std::max(
          scratch_bytes,
          NewtonSchulz::scratch_bytes(rank.work.arithmetic(), rank.model.tensors[entry.tensor]));
    }
  }
  Index share_bytes = 0;
  for (Round& round : rounds_) share_bytes = std::max(share_bytes, deal_out(round));
  const char* purpose = "orthogonalisation";
  directions_ = rank.arena.zeros(Tier::device, purpose, direction_type.bytes_of(largest));
  shares_ = rank.arena.allocate(Tier::device, purpose, rank.ranks > 1 ? share_bytes : 0);
  scratch_ = rank.arena.allocate(Tier::device, purpose, scratch_bytes);
}

Index Muon::seats(GroupId group) const {
  return Index{rank_.held_shards(group)} * (rank_.ranks / rank_.placement.shard_size);
}

Index Muon::own_seat(GroupId group) const {
  const Index replica = rank_.arena.is_dry() ? 0 : rank_.machine().topology.data.rank();
  return replica * rank_.held_shards(group) + rank_.shard() % rank_.held_shards(group);
}

std::span<const ShardMap::Entry> Muon::most_entries(GroupId group) const {
  const std::vector<ShardMap::Entry>& all = rank_.maps[group].entries();
  return {all.begin(), std::ranges::partition_point(all, [&](const ShardMap::Entry& entry) {
            return entry.offset < rank_.held_elements(group);
          })};
}

// The dearest matrix goes first, to the rank that has the least to do.
Index Muon::deal_out(Round& round) const {
  struct Item {
    GroupId group;
    std::size_t number;
    double operations;
  };
  std::vector<Item> items;
  for (const GroupId group : round.groups) {
    std::size_t number = 0;
    for (const ShardMap::Entry& entry : most_entries(group))
      items.push_back(
          {group, number++, NewtonSchulz::operations(rank_.model.tensors[entry.tensor])});
  }
  std::ranges::stable_sort(items, std::greater(), &Item::operations);
  std::vector<double> loads(std::min(seats(round.groups.front()), std::ssize(items)));
  std::vector<Index> bytes(loads.size());
  for (const auto& [group, number, operations] : items) {
    const Index seat = std::ranges::min_element(loads) - loads.begin();
    if (seat == own_seat(group) && !rank_.arena.is_dry()) {
      const std::vector<ShardMap::Entry> held = rank_.held_entries(group);
      if (number < held.size()) round.shares.push_back({group, held[number], bytes[seat]});
    }
    loads[seat] += operations;
    bytes[seat] +=
        direction_type.bytes_of(round_up(most_entries(group)[number].elements, block_size));
  }
  return std::ranges::max(bytes);
}

Extent Muon::whole(GroupId group) const {
  return direction_type.slice(directions_, 0, rank_.held_elements(group));
}

Matrix Muon::in_whole(const Share& share) const {
  const TensorSpec& tensor = rank_.model.tensors[share.entry.tensor];
  return direction_type.matrix(direction_type.slice(directions_, share.entry.offset, 0),
                               tensor.rows(), tensor.columns());
}

Matrix Muon::in_shares(const Share& share) const {
  Matrix matrix = in_whole(share);
  if (shares_.bytes > 0) matrix.data = shares_.data() + share.place;
  return matrix;
}

std::uint64_t Muon::update(const StepOf& step_of) {
  std::uint64_t digest = 0;
  for (const Round& round : rounds_) {
    for (const GroupId group : round.groups) {
      gather_direction(group, step_of);
      for (const Share& share : round.shares) {
        if (share.group != group || shares_.bytes == 0 || !rank_.computes()) continue;
        rank_.machine().kernels.convert(rank_.machine().space, in_whole(share), in_shares(share));
      }
    }
    for (const Share& share : round.shares) {
      if (rank_.computes()) NewtonSchulz::run(rank_.compute(), in_shares(share), scratch_.carver());
    }
    for (const GroupId group : round.groups) {
      if (shares_.bytes > 0) scatter_results(group, round);
      digest += apply(group, step_of);
    }
  }
  return digest;
}

void Muon::gather_direction(GroupId group, const StepOf& step_of) {
  const Extent own = rank_.own_shard(group, whole(group));
  stream_.run(operands_.job_of(group, UpdateOperands::Half::moments),
              [&](const Chunk& chunk, const OperandStream::Places& places, const Event& arrived) {
                rank_.wait(arrived, Awaited::update);
                if (!rank_.computes()) return Event();
                for (const Piece& piece : rank_.pieces(chunk)) {
                  const UpdateStep step = step_of(piece.tensor);
                  const UpdateSlice slice = operands_.slice_of(group, places, piece);
                  rank_.machine().kernels.muon_direction(
                      rank_.machine().space,
                      direction_update(settings_, step, slice,
                                       own.elements<std::uint16_t>(chunk.first + piece.offset)));
                }
                return Event();
              });
  rank_.wait(rank_.gather_shards(group, whole(group), {}), Awaited::ranks);
}

// Every element comes from one rank and is zero on the others, so integer sums move it exactly.
void Muon::scatter_results(GroupId group, const Round& round) {
  const Extent all = whole(group);
  if (rank_.computes()) {
    const Compute compute = rank_.compute();
    fill_bytes(compute.space, all.data(), all.bytes, 0);
    for (const Share& share : round.shares) {
      if (share.group == group)
        compute.kernels.convert(compute.space, in_shares(share), in_whole(share));
    }
  }
  rank_.wait(rank_.sum_replicas(rank_.own_shard(group, all), rank_.sum_into_shard(group, all, {})),
             Awaited::ranks);
}

std::uint64_t Muon::apply(GroupId group, const StepOf& step_of) {
  const Extent own = rank_.own_shard(group, whole(group));
  std::uint64_t digest = 0;
  const auto step_along = [&](const UpdateSlice& slice, std::byte* direction, double rate) {
    const Compute compute = rank_.compute();
    const Matrix master = in_blocks(slice.master, DType::fp32, slice.count);
    const auto decay =
        static_cast<float>(slice.tensor.decays ? 1 - rate * settings_.weight_decay : 1);
    if (decay != 1)
      compute.kernels.blend(compute.space, {.source = master, .factor = decay}, master);
    compute.kernels.blend(
        compute.space,
        {.source = in_blocks(direction, DType::bf16, slice.count),
         .factor = static_cast<float>(-rate * shape_factor(settings_, slice.tensor)),
         .addend = master},
        master);
    if (slice.compute.empty()) return;
    compute.kernels.convert(compute.space, master,
                            in_blocks(slice.compute.data, compute.dtype, slice.count));
  };
  const auto update_chunk = [&](const Chunk& chunk, const OperandStream::Places& places,
                                const Event& arrived) {
    rank_.wait(arrived, Awaited::update);
    if (!rank_.computes()) return Event();
    for (const Piece& piece : rank_.pieces(chunk)) {
      step_along(operands_.slice_of(group, places, piece),
                 direction_type.slice(own, chunk.first + piece.offset, 0).data(),
                 step_of(piece.tensor).rate * settings_.rate_factor);
    }
    digest += digest_.of(chunk, places[UpdateOperands::master]);
    return Event();
  };
  weights_.publish(
      group, stream_.run(operands_.job_of(group, UpdateOperands::Half::weights), update_chunk));
  return digest;
}

}  // namespace lockstep
