#include "parallel/engine/saved_activations.hpp"

#include <algorithm>
#include <numeric>

#include "parallel/engine/gradient_store.hpp"

namespace lockstep {
namespace {

/// Lanes have only so many sizes, which keeps a dry run of a long wave quick.
constexpr Index lane_sizes = 32;

}  // namespace

SavedActivations::SavedActivations(RankContext& rank, const WaveShape& shape, const Stages& stages)
    : rank_(rank), shape_(shape), stages_(stages) {
  const Placement& placement = rank.placement;
  const bool keeps = shape.trains && placement.recompute != Recompute::full;
  if (keeps) {
    const bool lends = placement.compact_gradients && placement.homes.optimizer == Tier::device;
    store_.emplace(rank, lanes(), placement.homes.activations,
                   lends ? std::bind_front(&SavedActivations::allocate_with_totals, this)
                         : ActivationStore::Allocate());
    if (placement.recompute == Recompute::none) return;
  }
  Index most = 0;
  for (int stage = 0; stage < stages.count(); ++stage) {
    const MemoryNeed need = need_of(stage, shape.of_lane());
    most = std::max(most, keeps ? need.repeatable : need.saved);
  }
  recomputed_ = rank.arena.allocate(Tier::device, "activations", most);
}

MemoryNeed SavedActivations::need_of(int stage, BatchSize size) const {
  return rank_.model.unit(stages_.first_unit(stage)).memory_need(size, shape_.arithmetic);
}

Index SavedActivations::bytes_of(int stage, BatchSize size) const {
  const MemoryNeed need = need_of(stage, size);
  return need.saved - (rank_.placement.recompute == Recompute::selective ? need.repeatable : 0);
}

// Micro-batches are dealt longest first, so each lane's is shorter than those of all ranks before
// it.
Index SavedActivations::tokens_of(Index lane) const {
  const std::vector<Index>& ranked = rank_.work.ranked_tokens;
  const Index most = shape_.of_lane().tokens;
  if (lane == 0 || ranked.empty() || shape_.chunking.cuts()) return most;
  const Index own = ranked[std::min(lane * rank_.ranks, std::ssize(ranked) - 1)];
  return std::min(most, round_up(own, ceil_div(most, lane_sizes)));
}

std::vector<ActivationStore::Lanes> SavedActivations::lanes() const {
  const BatchSize largest = shape_.of_lane();
  std::vector<ActivationStore::Lanes> all;
  for (Index lane = 0; lane < shape_.lanes(); ++lane) {
    const Index tokens = tokens_of(lane);
    if (lane == 0 || tokens != tokens_of(lane - 1)) {
      const BatchSize size{std::min(largest.rows, tokens), tokens,
                           std::min(largest.longest_row, tokens)};
      std::vector<Index> bytes(stages_.count());
      for (int stage = 0; stage < stages_.count(); ++stage) bytes[stage] = bytes_of(stage, size);
      all.push_back({0, std::move(bytes)});
    }
    ++all.back().count;
  }
  return all;
}

// Activations fill the memory from its start, and totals from its end, in the order of their
// passes.
Extent SavedActivations::allocate_with_totals(const std::vector<Index>& stage_bytes) {
  std::vector<Index> before_stage{0};
  std::partial_sum(stage_bytes.begin(), stage_bytes.end(), std::back_inserter(before_stage));
  Index bytes = before_stage.back();
  Index of_totals = 0;
  totals_.resize(rank_.group_count());
  for (int unit = rank_.model.unit_count() - 1; unit >= 0; --unit) {
    for (const GroupId group : rank_.groups_of(unit, Groups::trained)) {
      if (!keeps_rounded_totals_on_device(rank_, group)) continue;
      totals_[group].bytes = master_type.bytes_of(rank_.maps[group].shard_elements());
      totals_[group].offset = of_totals += totals_[group].bytes;
    }
    const int live_stages = stages_.of(unit) + (stages_.starts_at(unit) ? 0 : 1);
    bytes = std::max(bytes, before_stage[live_stages] + of_totals);
  }
  const Extent all = rank_.arena.allocate(Tier::device, "activations", bytes);
  rank_.arena.rebook(Tier::device, "activations", "gradients", of_totals);
  for (Extent& totals : totals_) totals = all.slice(bytes - totals.offset, totals.bytes);
  return all;
}

void SavedActivations::lend(int stage, Index lane, Pass& pass) const {
  pass.saved = (store_ ? store_->of(stage, lane) : recomputed_).carver();
  if (store_ && rank_.placement.recompute == Recompute::selective)
    pass.repeated = recomputed_.carver();
}

}  // namespace lockstep
