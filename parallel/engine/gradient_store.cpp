#include "parallel/engine/gradient_store.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

constexpr Index sum_bytes = sizeof(Fixed);

/// The totals that are rounded at once on their way out. On a CPU the result then stays in cache.
/// On a GPU each such kernel may have to wait for a matrix product, so they are few.
Index rounded_elements(BackEnd back_end) {
  return Index{1} << (back_end == BackEnd::gpu ? 24 : 17);
}

RankContext::GroupBytes bytes_of_sums(const RankContext& rank) {
  return [&rank](GroupId group) { return rank.held_elements(group) * sum_bytes; };
}

}  // namespace

bool is_usable_term(std::int32_t magnitude, const Optimization& optimization) {
  return within(bits_as<float>(magnitude), optimization.clips() ? INFINITY : 0x1p64F);
}

GradientStore::GradientStore(RankContext& rank)
    : rank_(rank),
      groups_(rank.group_count()),
      terms_by_unit_(rank.model.unit_count()),
      coarseness_(rank.model.tensors.size()),
      table_(rank.model.tensors.size()),
      rejected_(rank.arena.zeros(Tier::device, "gradients",
                                 std::ssize(table_) * Index{sizeof(std::int32_t)})) {
  const Tier tier = rank.placement.homes.optimizer;
  const bool sharded = rank.placement.shards_gradients();
  for (const GroupId id : rank.groups(Groups::trained)) {
    const ShardMap& map = rank.maps[id];
    Group& group = groups_[id];
    const Index bytes = (sharded ? map.shard_elements() : rank.held_elements(id)) * sum_bytes;
    group.home = sharded || offloaded() ? rank.arena.allocate(tier, "gradients", bytes)
                                        : rank.arena.zeros(tier, "gradients", bytes);
    group.shard = sharded ? group.home : rank.own_shard(id, group.home);
  }
  for (int unit = 0; unit < rank.model.unit_count(); ++unit) {
    trained_by_unit_.push_back(rank.groups_of(unit, Groups::trained));
    for (const GroupId group : trained_by_unit_.back()) ++groups_[group].users;
  }
  Index measured = rank.largest_shard(Groups::trained);
  if (offloaded()) {
    measured = std::min(measured, rounded_elements(rank.work.back_end));
    rounded_ =
        rank.arena.allocate(Tier::device, "transfer buffers", measured * Index{sizeof(float)});
    lane_sums_ = rank.arena.allocate(Tier::device, "transfer buffers",
                                     measured / block_size * square_lanes * Index{sizeof(double)});
  }
  const Index square_bytes = measured / block_size * Index{sizeof(double)};
  block_squares_ = rank.arena.allocate(Tier::device, offloaded() ? "transfer buffers" : "gradients",
                                       square_bytes);
  block_squares_on_host_ = rank.arena.allocate(Tier::host, "transfer buffers", square_bytes);
  if (sharded || offloaded()) {
    window_.emplace(rank.copies, "transfer buffers",
                    rank.unit_bytes(Groups::trained, bytes_of_sums(rank)), tier);
  }
}

Extent GradientStore::totals(GroupId group) const {
  return offloaded() ? groups_[group].shard.part(0, 2) : groups_[group].shard;
}

Extent GradientStore::place_of(int unit, GroupId group) const {
  if (!window_) return groups_[group].home;
  return rank_.group_in(window_->place_of(unit), unit, Groups::trained, group,
                        bytes_of_sums(rank_));
}

Extent GradientStore::kept_of(GroupId group, const Extent& whole) const {
  return rank_.placement.shards_gradients() ? rank_.own_shard(group, whole) : whole;
}

void GradientStore::begin_step(std::span<const MicroBatch> batches, Index waves,
                               double loss_scale) {
  waves_ = waves;
  loss_scale_ = loss_scale;
  std::ranges::fill(coarseness_, 0);
  for (Group& group : groups_) group.most_terms = 0;
  for (int number = 0; number < rank_.model.unit_count(); ++number) {
    const Unit& unit = rank_.model.unit(number);
    terms_by_unit_[number] = 0;
    if (trained_by_unit_[number].empty()) continue;
    for (const MicroBatch& batch : batches) terms_by_unit_[number] += unit.gradient_terms(batch);
    for (const GroupId id : trained_by_unit_[number]) {
      groups_[id].most_terms = std::max(groups_[id].most_terms, terms_by_unit_[number]);
    }
  }
  begin_passes();
}

void GradientStore::begin_passes() {
  for (Group& group : groups_) {
    group.passes_left = group.users * waves_;
    group.stored.reset();
  }
  squares_ = {};
}

// The units that use a group get equal shares of the integers' range.
float GradientStore::limit_of(GroupId group, Index terms, int coarseness) const {
  return std::ldexp(term_limit(terms * groups_[group].users) * static_cast<float>(loss_scale_),
                    coarseness);
}

void GradientStore::repeat_in_coarser_units() {
  discard_step();
  for (const GroupId id : rank_.groups(Groups::trained)) {
    for (const TensorId tensor : rank_.model.groups[id]) {
      int& coarseness = coarseness_[tensor];
      while (largest_rejected_[tensor] > 0 &&
             !within(largest_rejected_[tensor], limit_of(id, groups_[id].most_terms, coarseness))) {
        ++coarseness;
      }
    }
  }
  begin_passes();
}

void GradientStore::prefetch(int unit) {
  const std::vector<GroupId>& ids = trained_by_unit_[unit];
  if (!window_ || ids.empty() || window_->holds(unit)) return;
  // Sums that the open unit is still adding to cannot be fetched yet.
  if (open_unit_ && std::ranges::find_first_of(ids, trained_by_unit_[*open_unit_]) != ids.end()) {
    return;
  }
  window_->claim(unit);
  for (const GroupId id : ids) {
    const Group& group = groups_[id];
    const Extent whole = place_of(unit, id);
    if (!group.stored || group.home.bytes < whole.bytes) window_->clear(unit, whole);
    if (group.stored) window_->fetch(unit, {{group.home, kept_of(id, whole)}}, *group.stored);
  }
}

const std::vector<Accumulator>& GradientStore::open(int unit) {
  if (trained_by_unit_[unit].empty()) return table_;
  prefetch(unit);
  open_unit_ = unit;
  if (window_) rank_.wait(window_->end_of(unit), Awaited::gradients);
  const float units = fixed_units / static_cast<float>(loss_scale_);
  for (const GroupId group : trained_by_unit_[unit]) {
    const Extent whole = place_of(unit, group);
    for (const ShardMap::Entry& entry : rank_.held_entries(group)) {
      const int coarseness = coarseness_[entry.tensor];
      table_[entry.tensor] = {
          whole.elements<Fixed>(entry.offset), limit_of(group, terms_by_unit_[unit], coarseness),
          rejected_.elements<std::int32_t>(entry.tensor), std::ldexp(units, -coarseness)};
    }
  }
  return table_;
}

Event GradientStore::sum_over_ranks(GroupId group, const Extent& whole, bool last_pass,
                                    Event after) {
  if (last_pass || rank_.placement.shards_gradients())
    after = rank_.sum_into_shard(group, whole, after);
  return last_pass ? rank_.sum_replicas(rank_.own_shard(group, whole), after) : after;
}

void GradientStore::close(int unit) {
  if (trained_by_unit_[unit].empty()) return;
  open_unit_.reset();
  for (const GroupId id : trained_by_unit_[unit]) {
    Group& group = groups_[id];
    const Extent whole = place_of(unit, id);
    const bool last_pass = --group.passes_left == 0;
    if (!window_) {
      sum_over_ranks(id, whole, last_pass, {});
      continue;
    }
    window_->then(unit,
                  [&](const Event& after) { return sum_over_ranks(id, whole, last_pass, after); });
    if (last_pass && offloaded()) {
      group.stored = window_->release(unit, {{rank_.own_shard(id, whole), totals(id)}},
                                      rounding_and_measuring(id));
    } else {
      group.stored = window_->release(unit, {{kept_of(id, whole), group.home}});
    }
  }
  if (window_) window_->forget(unit);
}

// The copying thread launches this, once the sum over ranks has ended. From the computing thread it
// would queue behind the next unit's kernels, and so would the copy. The norm then costs no pass
// over the home.
Narrowing GradientStore::rounding_and_measuring(GroupId group) {
  return {2 * rounded_.bytes,
          [this, group, done = Index{0}](const DeviceLink& link, const Extent& sums) mutable {
            const Index blocks = sums.bytes / sum_bytes / block_size;
            rank_.machine().kernels.round_totals(
                link, {sums.elements<Fixed>(), blocks, rounded_.elements<float>(),
                       lane_sums_.elements<double>(), block_squares_.elements<double>()});
            const std::span<double> squares = block_squares_on_host_.as<double>().first(blocks);
            link.copy(block_squares_.data(), squares.data(), blocks * Index{sizeof(double)});
            add_squares(group, done, squares);
            done += blocks * block_size;
            return rounded_.slice(0, sums.bytes / 2);
          }};
}

void GradientStore::add_squares(GroupId group, Index first, std::span<const double> of_blocks) {
  for (const Piece& piece : rank_.pieces({group, first, std::ssize(of_blocks) * block_size})) {
    const double factor = std::ldexp(1.0, 2 * coarseness_[piece.tensor]);
    for (const double squares :
         of_blocks.subspan(piece.offset / block_size, ceil_div(piece.count, block_size))) {
      squares_.add(squares * factor);
    }
  }
}

void GradientStore::finish_on_device(GroupId id) {
  const Group& group = groups_[id];
  const Compute compute = rank_.compute();
  const Index blocks = group.shard.bytes / sum_bytes / block_size;
  const std::span<double> squares = block_squares_on_host_.as<double>().first(blocks);
  compute.kernels.block_squares(compute.space, group.shard.elements<Fixed>(), blocks,
                                block_squares_.elements<double>());
  download(compute.space, block_squares_.elements<double>(), squares);
  add_squares(id, 0, squares);

  const Index before = group.shard.offset - group.home.offset;
  const Index end = before + group.shard.bytes;
  fill_bytes(compute.space, group.home.data(), before, 0);
  fill_bytes(compute.space, group.home.data() + end, group.home.bytes - end, 0);
}

GradientStore::Outcome GradientStore::finish_step() {
  const Machine& machine = rank_.machine();
  if (window_) rank_.wait(window_->end(), Awaited::gradients);
  rank_.meet();
  if (!offloaded()) {
    for (const GroupId id : rank_.groups(Groups::trained)) finish_on_device(id);
  }
  machine.topology.shard.sum(squares_.digits());
  Outcome outcome{std::sqrt(squares_.value()), {}};
  judge_rejections(outcome);
  return outcome;
}

void GradientStore::judge_rejections(Outcome& outcome) {
  const Communicator& world = rank_.machine().topology.world;
  std::vector<std::int32_t> own(table_.size());
  download(rank_.machine().space, rejected_.elements<std::int32_t>(), own);
  std::vector<std::int64_t> summed(own.begin(), own.end());
  world.sum(summed);
  largest_rejected_.assign(own.size(), 0);
  for (auto tensor = static_cast<TensorId>(own.size()) - 1; tensor >= 0; --tensor) {
    if (summed[tensor] == 0) continue;
    const auto largest = static_cast<std::int32_t>(-world.lowest(-own[tensor]));
    largest_rejected_[tensor] = bits_as<float>(largest);
    outcome.fits_coarser_units = is_usable_term(largest, rank_.work.optimization.value());
    if (!outcome.rejected || !outcome.fits_coarser_units) outcome.rejected = tensor;
    if (!outcome.fits_coarser_units) return;
  }
}

void GradientStore::discard_step() {
  const ExecSpace& space = rank_.machine().space;
  fill_bytes(space, rejected_.data(), rejected_.bytes, 0);
  // Sums that pass through a window are cleared there.
  if (window_) return;
  for (const GroupId id : rank_.groups(Groups::trained)) {
    fill_bytes(space, groups_[id].shard.data(), groups_[id].shard.bytes, 0);
  }
}

}  // namespace lockstep
