#include "parallel/engine/optimizer.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace lockstep {
namespace {

constexpr Index staged_elements = Index{1} << 20;
constexpr Index unstaged_elements = Index{1} << 26;
constexpr Index least_task_elements = 16 * block_size;
constexpr Index tasks_per_thread = 4;

/// Whether the update moves weights between the device and the disk.
bool joins_device_and_disk(const Homes& homes) {
  return homes.optimizer == Tier::device && homes.weights == Tier::disk;
}

/// Whether an update reads masters from where the compute weights live.
bool shares_a_master(const RankContext& rank) {
  return std::ranges::count(rank.storage, GroupStorage::Master::shared, &GroupStorage::master) > 0;
}

/// As PyTorch's `clip_grad_norm_` computes it.
float clipping_factor(double limit, double norm) {
  return static_cast<float>(limit > 0 ? std::fmin(1.0, limit / (norm + 1e-6)) : 1.0);
}

}  // namespace

Optimizer::Optimizer(RankContext& rank, WeightStore& weights, GradientStore& gradients)
    : rank_(rank),
      weights_(weights),
      gradients_(gradients),
      optimization_(rank.work.optimization.value()),
      state_names_(optimization_.states()),
      site_(rank.placement.homes.optimizer == Tier::device ? Tier::device : Tier::host),
      homes_(rank.group_count()),
      reads_(rank.copies, joins_device_and_disk(rank.placement.homes) && shares_a_master(rank)),
      host_updates_(rank.copies.next_stress()),
      writes_(rank.copies, joins_device_and_disk(rank.placement.homes)) {
  Arena& arena = rank.arena;
  bool stages = false;
  for (const GroupId group : rank.groups(Groups::trained)) {
    const bool rounds = rank.storage[group].master == GroupStorage::Master::separate;
    Operands& homes = homes_[group];
    homes = {gradients.totals(group), rounds ? weights.compute_shard(group) : Extent{},
             weights.master(group)};
    while (homes.size() < master + state_names_.size()) {
      homes.push_back(
          arena.zeros(rank.placement.homes.optimizer, "optimizer", homes[master].bytes));
    }
    stages = stages || std::ranges::any_of(homes, std::bind_front(&Optimizer::is_staged, this));
  }

  const Index largest_shard = rank.largest_shard(Groups::trained);
  const Index longest = std::min(largest_shard, stages ? staged_elements : unstaged_elements);
  // A dry run moves the same bytes in whole shards, which keeps the plans of large models quick.
  chunks_ = rank.chunks(Groups::trained, arena.is_dry() ? largest_shard : longest);
  allocate_stages(longest);

  if (site_ == Tier::device) {
    const Index bytes = longest / block_size * Index{sizeof(std::uint64_t)};
    block_hashes_ = arena.allocate(Tier::device, "optimizer", bytes);
    block_hashes_on_host_ = arena.allocate(Tier::host, "transfer buffers", bytes);
  } else if (!arena.is_dry()) {
    team_.emplace(rank.machine().host_threads);
  }
}

void Optimizer::allocate_stages(Index chunk_elements) {
  for (std::size_t operand = 0; operand < master + state_names_.size(); ++operand) {
    Index bytes = 0;
    for (const GroupId group : rank_.groups(Groups::trained)) {
      const Extent& home = homes_[group][operand];
      if (!is_staged(home)) continue;
      bytes = std::max(bytes, rank_.part_of(home, {group, 0, chunk_elements}).bytes);
    }
    for (Stage& stage : stages_) {
      stage.buffers.push_back(rank_.arena.allocate(site_, "transfer buffers", bytes));
    }
  }
}

Optimizer::Operands Optimizer::homes_of(const Chunk& chunk) const {
  Operands homes = homes_[chunk.group];
  for (Extent& home : homes) home = rank_.part_of(home, chunk);
  return homes;
}

Optimizer::Operands Optimizer::places_of(const Chunk& chunk, const Stage& stage) const {
  Operands places = homes_of(chunk);
  for (std::size_t operand = 0; operand < places.size(); ++operand) {
    Extent& place = places[operand];
    if (is_staged(place)) place = stage.buffers[operand].slice(0, place.bytes);
  }
  return places;
}

void Optimizer::start_update(double rate, double gradient_norm, double clip_factor) {
  const auto region = rank_.region("update");
  const UpdateStep step{rate, ++updates_,
                        clipping_factor(optimization_.clip_norm * clip_factor, gradient_norm)};
  finish_update();
  rank_.wait(weights_.end(), Awaited::weights);
  rank_.arena.fence_kernels();
  digest_ = 0;
  coarseness_ = gradients_.coarseness();

  const auto stage_of = [&](std::size_t chunk) -> Stage& {
    return stages_[chunk % stages_.size()];
  };
  start_reading(chunks_.front(), stage_of(0));
  for (std::size_t i = 0; i < chunks_.size(); ++i) {
    const bool is_last = i + 1 == chunks_.size();
    if (!is_last) start_reading(chunks_[i + 1], stage_of(i + 1));
    start_updating(chunks_[i], stage_of(i), step);
    start_writing(chunks_[i], stage_of(i));
    if (is_last || chunks_[i + 1].first == 0) weights_.publish(chunks_[i].group, stage_of(i).busy);
  }
}

std::vector<Copy> Optimizer::staged_copies(const Chunk& chunk, const Stage& stage,
                                           Operand left_out) const {
  const Operands homes = homes_of(chunk);
  std::vector<Copy> copies;
  for (std::size_t operand = 0; operand < homes.size(); ++operand) {
    const Extent& home = homes[operand];
    if (operand == left_out || !is_staged(home)) continue;
    copies.push_back({home, stage.buffers[operand].slice(0, home.bytes)});
  }
  return copies;
}

void Optimizer::start_reading(const Chunk& chunk, Stage& stage) {
  stage.busy = reads_.copy(staged_copies(chunk, stage, rounded_weights), stage.busy);
}

void Optimizer::start_writing(const Chunk& chunk, Stage& stage) {
  std::vector<Copy> copies = staged_copies(chunk, stage, gradient);
  for (Copy& copy : copies) std::swap(copy.from, copy.to);
  stage.busy = writes_.copy(std::move(copies), stage.busy);
}

void Optimizer::start_updating(const Chunk& chunk, Stage& stage, const UpdateStep& step) {
  if (rank_.arena.is_dry()) return;
  const auto update = [this, chunk, step, places = places_of(chunk, stage)] {
    rank_.copies.guard([&] {
      site_ == Tier::device ? update_on_device(chunk, places, step)
                            : update_on_host(chunk, places, step);
    });
  };
  if (site_ == Tier::host) {
    stage.busy = host_updates_.submit(update, stage.busy);
  } else {
    rank_.wait(stage.busy, Awaited::update);
    update();
  }
}

UpdateStep Optimizer::step_of(TensorId tensor, UpdateStep step) const {
  step.gradient_factor = std::ldexp(step.gradient_factor, coarseness_[tensor]);
  return step;
}

template <class Gradient>
UpdateSlice<Gradient> Optimizer::slice_of(GroupId group, const Operands& places,
                                          const Piece& piece) const {
  std::vector<float*> states;
  for (const Extent& place : std::span(places).subspan(master + 1)) {
    states.push_back(place.elements<float>(piece.offset));
  }
  const StorageType type = rank_.storage[group].type;
  return {
      rank_.model.tensors[piece.tensor],
      piece.count,
      places[gradient].elements<Gradient>(piece.offset),
      places[master].elements<float>(piece.offset),
      std::move(states),
      type.matrix(type.slice(places[rounded_weights], piece.offset, piece.count), 1, piece.count)};
}

void Optimizer::update_on_device(const Chunk& chunk, const Operands& places,
                                 const UpdateStep& step) {
  const Compute compute = rank_.compute();
  Index blocks = 0;
  for (const Piece& piece : rank_.pieces(chunk)) {
    const auto slice = slice_of<Fixed>(chunk.group, places, piece);
    optimization_.rule->update_on_device(compute, step_of(piece.tensor, step), slice);
    const Traced traced("digest", "compute");
    compute.kernels.block_hashes(compute.space, slice.master, piece.count,
                                 digest_seed(rank_.model, piece),
                                 block_hashes_.elements<std::uint64_t>(blocks));
    blocks += ceil_div(piece.count, block_size);
  }
  const auto hashes = block_hashes_on_host_.as<std::uint64_t>().first(blocks);
  download(compute.space, block_hashes_.elements<std::uint64_t>(), hashes);
  digest_ += std::reduce(hashes.begin(), hashes.end());
}

void Optimizer::update_on_host(const Chunk& chunk, const Operands& places, const UpdateStep& step) {
  const Busy busy(Spent::update, "update");
  const Index tasks = tasks_per_thread * rank_.machine().host_threads;
  const Index task_elements = round_up(ceil_div(chunk.count, tasks), least_task_elements);
  team_.value().run(ceil_div(chunk.count, task_elements), [&](Index task) {
    const Index start = task * task_elements;
    const Chunk part{chunk.group, chunk.first + start,
                     std::min(task_elements, chunk.count - start)};
    for (Piece piece : rank_.pieces(part)) {
      piece.offset += start;
      digest_ += optimization_.rule->update_on_host(
          step_of(piece.tensor, step), slice_of<const float>(chunk.group, places, piece),
          digest_seed(rank_.model, piece));
    }
  });
}

std::uint64_t Optimizer::finish_update() {
  rank_.wait(end(), Awaited::update);
  return digest_;
}

}  // namespace lockstep
