#include "parallel/engine/optimizer.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "model/kernels/host/optimizer.hpp"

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

}  // namespace

Optimizer::Optimizer(RankContext& rank, WeightStore& weights, GradientStore& gradients)
    : rank_(rank),
      weights_(weights),
      gradients_(gradients),
      site_(rank.placement.homes.optimizer == Tier::device ? Tier::device : Tier::host),
      element_bytes_{site_ == Tier::device ? 8 : 4, 4, 4, 4, size_of(rank.work.dtype)},
      homes_(rank.group_count()),
      reads_(rank.copies,
             joins_device_and_disk(rank.placement.homes) && rank.work.dtype == DType::fp32),
      host_updates_(rank.copies.next_stress()),
      writes_(rank.copies, joins_device_and_disk(rank.placement.homes)) {
  Arena& arena = rank.arena;
  for (const GroupId group : rank.groups(Groups::trained)) {
    const auto moments = [&] {
      return arena.zeros(rank.placement.homes.optimizer, "optimizer", weights.master(group).bytes);
    };
    homes_[group] = {gradients.totals(group), weights.master(group), moments(), moments(),
                     rank.work.dtype == DType::fp32 ? Extent{} : weights.compute_shard(group)};
  }

  const auto staged = [&](int operand) {
    return std::ranges::any_of(homes_, [&](const Operands& of) { return is_staged(of[operand]); });
  };
  const bool stages = staged(gradient) || staged(master) || staged(rounded);
  const Index largest_shard = rank.largest_shard(Groups::trained);
  const Index longest = std::min(largest_shard, stages ? staged_elements : unstaged_elements);
  // A dry run moves the same bytes in whole shards, which keeps the plans of large models quick.
  chunks_ = rank.chunks(Groups::trained, arena.is_dry() ? largest_shard : longest);
  for (int operand = 0; operand < operand_count; ++operand) {
    const Index bytes = staged(operand) ? longest * element_bytes_[operand] : 0;
    for (Stage& stage : stages_) {
      stage.buffers[operand] = arena.allocate(site_, "transfer buffers", bytes);
    }
  }

  if (site_ == Tier::device) {
    const Index bytes = longest / block_size * Index{sizeof(std::uint64_t)};
    block_hashes_ = arena.allocate(Tier::device, "optimizer", bytes);
    block_hashes_on_host_ = arena.allocate(Tier::host, "transfer buffers", bytes);
  } else if (!arena.is_dry()) {
    team_.emplace(rank.machine().host_threads);
  }
}

Optimizer::Operands Optimizer::homes_of(const Chunk& chunk) const {
  Operands homes = homes_[chunk.group];
  for (int operand = 0; operand < operand_count; ++operand) {
    if (homes[operand].bytes > 0)
      homes[operand] = chunk.of(homes[operand], element_bytes_[operand]);
  }
  return homes;
}

Optimizer::Operands Optimizer::places_of(const Chunk& chunk, const Stage& stage) const {
  Operands places = homes_of(chunk);
  for (int operand = 0; operand < operand_count; ++operand) {
    Extent& place = places[operand];
    if (is_staged(place)) place = stage.buffers[operand].slice(0, place.bytes);
  }
  return places;
}

void Optimizer::start_update(double rate, double gradient_norm, double clip_factor) {
  const auto region = rank_.region("update");
  ++updates_;
  AdamWSettings settings = rank_.work.adamw.value();
  settings.clip_norm *= clip_factor;
  const Steps steps{AdamWStep(settings, rate, updates_, gradient_norm, false),
                    AdamWStep(settings, rate, updates_, gradient_norm, true)};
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
    start_updating(chunks_[i], stage_of(i), steps);
    start_writing(chunks_[i], stage_of(i));
    if (is_last || chunks_[i + 1].first == 0) weights_.publish(chunks_[i].group, stage_of(i).busy);
  }
}

void Optimizer::start_reading(const Chunk& chunk, Stage& stage) {
  const Operands homes = homes_of(chunk);
  const Operands places = places_of(chunk, stage);
  std::vector<Copy> copies;
  for (const Operand operand : {gradient, master, first_moment, second_moment}) {
    if (is_staged(homes[operand])) copies.push_back({homes[operand], places[operand]});
  }
  stage.busy = reads_.copy(std::move(copies), stage.busy);
}

void Optimizer::start_writing(const Chunk& chunk, Stage& stage) {
  const Operands homes = homes_of(chunk);
  const Operands places = places_of(chunk, stage);
  std::vector<Copy> copies;
  for (const Operand operand : {master, rounded, first_moment, second_moment}) {
    if (is_staged(homes[operand])) copies.push_back({places[operand], homes[operand]});
  }
  stage.busy = writes_.copy(std::move(copies), stage.busy);
}

void Optimizer::start_updating(const Chunk& chunk, Stage& stage, const Steps& steps) {
  if (rank_.arena.is_dry()) return;
  const auto update = [this, chunk, steps, places = places_of(chunk, stage)] {
    rank_.copies.guard([&] {
      site_ == Tier::device ? update_on_device(chunk, places, steps)
                            : update_on_host(chunk, places, steps);
    });
  };
  if (site_ == Tier::host) {
    stage.busy = host_updates_.submit(update, stage.busy);
  } else {
    rank_.wait(stage.busy, Awaited::update);
    update();
  }
}

AdamWStep Optimizer::step_of(TensorId tensor, const Steps& steps) const {
  AdamWStep step = steps[rank_.model.tensors[tensor].decays ? 1 : 0];
  step.clip_factor = std::ldexp(step.clip_factor, coarseness_[tensor]);
  return step;
}

Matrix Optimizer::rounded_row(const Operands& places, Index offset, Index count) const {
  return Matrix::dense(places[rounded].data(), rank_.work.dtype, 1, offset + count)
      .column_range(offset, count);
}

void Optimizer::update_on_device(const Chunk& chunk, const Operands& places, const Steps& steps) {
  const Compute compute = rank_.compute();
  Index blocks = 0;
  for (const Piece& piece : rank_.pieces(chunk)) {
    const auto floats = [&](Operand operand) {
      return places[operand].elements<float>(piece.offset);
    };
    compute.kernels.adamw(compute.space, step_of(piece.tensor, steps),
                          {piece.count, places[gradient].elements<Fixed>(piece.offset),
                           floats(master), floats(first_moment), floats(second_moment),
                           rounded_row(places, piece.offset, piece.count)});
    const Traced traced("digest", "compute");
    compute.kernels.block_hashes(compute.space, floats(master), piece.count,
                                 digest_seed(rank_.model, piece),
                                 block_hashes_.elements<std::uint64_t>(blocks));
    blocks += ceil_div(piece.count, block_size);
  }
  const auto hashes = block_hashes_on_host_.as<std::uint64_t>().first(blocks);
  download(compute.space, block_hashes_.elements<std::uint64_t>(), hashes);
  digest_ += std::reduce(hashes.begin(), hashes.end());
}

void Optimizer::update_on_host(const Chunk& chunk, const Operands& places, const Steps& steps) {
  const Busy busy(Spent::update, "update");
  const Index tasks = tasks_per_thread * rank_.machine().host_threads;
  const Index task_elements = round_up(ceil_div(chunk.count, tasks), least_task_elements);
  team_.value().run(ceil_div(chunk.count, task_elements), [&](Index task) {
    const Index start = task * task_elements;
    const Chunk part{chunk.group, chunk.first + start,
                     std::min(task_elements, chunk.count - start)};
    for (const Piece& piece : rank_.pieces(part)) {
      const Index offset = start + piece.offset;
      const auto floats = [&](Operand operand) { return places[operand].elements<float>(offset); };
      digest_ += host::adamw_and_digest(
          step_of(piece.tensor, steps),
          {piece.count, floats(gradient), floats(master), floats(first_moment),
           floats(second_moment), rounded_row(places, offset, piece.count)},
          digest_seed(rank_.model, piece));
    }
  });
}

std::uint64_t Optimizer::finish_update() {
  rank_.wait(end(), Awaited::update);
  return digest_;
}

}  // namespace lockstep
