#include "parallel/engine/gradient_store.hpp"

#include <algorithm>
#include <cmath>

#include "parallel/engine/wave_shape.hpp"

namespace lockstep {
namespace {

constexpr Index sum_bytes = sizeof(Fixed);

/// The totals that are rounded at once on their way out. On a CPU the result then stays in cache.
/// On a GPU each such kernel may have to wait for a matrix product, so they are few.
Index rounded_elements(BackEnd back_end) {
  return Index{1} << (back_end == BackEnd::cpu ? 17 : 24);
}

}  // namespace

bool is_usable_term(std::int32_t magnitude, const Optimization& optimization) {
  return within(bits_as<float>(magnitude), optimization.clips() ? INFINITY : 0x1p64F);
}

bool keeps_rounded_totals_on_device(const RankContext& rank, GroupId group) {
  return rank.placement.compact_gradients && rank.placement.homes.optimizer == Tier::device &&
         rank.users(group) == 1;
}

GradientStore::GradientStore(RankContext& rank, const std::vector<Extent>& lent)
    : rank_(rank),
      groups_(rank.group_count()),
      terms_by_unit_(rank.model.unit_count()),
      coarseness_(rank.model.tensors.size()),
      table_(rank.model.tensors.size()),
      rejected_(rank.arena.zeros(Tier::device, "transfer buffers",
                                 std::ssize(table_) * Index{sizeof(std::int32_t)})) {
  for (int unit = 0; unit < rank.model.unit_count(); ++unit)
    trained_by_unit_.push_back(rank.groups_of(unit, Groups::trained));
  for (const GroupId id : rank.groups(Groups::trained))
    allocate(id, lent.empty() ? Extent{} : lent[id]);
  allocate_squares();

  std::vector<Index> sizes =
      rank.unit_bytes(Groups::trained, std::bind_front(&GradientStore::bytes_in_window, this));
  for (GroupId id = 0; id < rank.group_count(); ++id) {
    if (groups_[id].site != Site::apart) continue;
    groups_[id].item = static_cast<int>(sizes.size());
    sizes.push_back(rank.held_elements(id) * sum_bytes);
  }
  if (std::ranges::max(sizes) == 0) return;
  const int apart = static_cast<int>(sizes.size()) - rank.model.unit_count();
  window_.emplace(rank.copies, "transfer buffers", sizes, rank.placement.homes.optimizer, apart);
}

void GradientStore::allocate(GroupId id, const Extent& lent) {
  const Placement& placement = rank_.placement;
  const Tier tier = placement.homes.optimizer;
  const Index shard_bytes = rank_.maps[id].shard_elements() * sum_bytes;
  const bool is_sharded = placement.shards_gradients();
  const bool stays = rank_.stays_on_device(id);
  Group& group = groups_[id];
  if ((placement.compact_gradients && rank_.users(id) == 1) || (stays && offloaded())) {
    group.site = stays ? Site::apart : Site::window;
    group.totals = lent.bytes > 0 ? lent : rank_.arena.allocate(tier, "gradients", shard_bytes / 2);
    return;
  }
  const Index whole_bytes = rank_.held_elements(id) * sum_bytes;
  if (offloaded() || (is_sharded && !stays)) {
    group.site = Site::window;
    group.home = rank_.arena.allocate(tier, "gradients", is_sharded ? shard_bytes : whole_bytes);
  } else {
    group.home = rank_.arena.zeros(tier, "gradients", whole_bytes);
    if (is_sharded)
      rank_.arena.rebook(tier, "gradients", "transfer buffers", whole_bytes - shard_bytes);
  }
  const Extent shard =
      group.home.bytes == shard_bytes ? group.home : rank_.own_shard(id, group.home);
  group.has_integer_totals = !offloaded();
  // Offloaded totals leave the device rounded, which halves their traffic.
  group.totals = offloaded() ? shard.part(0, 2) : shard;
}

void GradientStore::allocate_squares() {
  const auto allocate_buffer = [&](Tier tier, Index bytes) {
    return rank_.arena.allocate(tier, "transfer buffers", bytes);
  };
  const auto bytes_for = [](Index elements) {
    return elements / block_size * Index{sizeof(double)};
  };
  const std::vector<GroupId> trained = rank_.groups(Groups::trained);
  Index measured = 0;
  if (offloaded()) {
    measured =
        std::min(rank_.largest_shard(Groups::trained), rounded_elements(rank_.work.back_end));
    rounded_ = allocate_buffer(Tier::device, measured * Index{sizeof(float)});
    lane_sums_ = allocate_buffer(Tier::device, bytes_for(measured) * square_lanes);
  } else {
    for (const GroupId id : trained) measured += rank_.maps[id].shard_elements();
  }
  block_squares_ = allocate_buffer(Tier::device, bytes_for(measured));
  block_squares_on_host_ = allocate_buffer(Tier::host, bytes_for(measured));
  if (offloaded()) return;
  Index before = 0;
  for (const GroupId id : trained) {
    groups_[id].squares = block_squares_.slice(before, bytes_for(rank_.maps[id].shard_elements()));
    before += groups_[id].squares.bytes;
  }
}

Totals GradientStore::totals_in(GroupId group, const Extent& part, Index offset) const {
  if (groups_[group].has_integer_totals) return {part.elements<Fixed>(offset)};
  return {nullptr, part.elements<float>(offset)};
}

Index GradientStore::bytes_in_window(GroupId group) const {
  return groups_[group].site == Site::window ? rank_.held_elements(group) * sum_bytes : 0;
}

Extent GradientStore::place_of(int unit, GroupId group) const {
  const Group& own = groups_[group];
  if (own.site == Site::home) return own.home;
  if (own.site == Site::apart) return window_.value().place_of(own.item);
  return rank_.group_in(window_.value().place_of(unit), unit, Groups::trained, group,
                        std::bind_front(&GradientStore::bytes_in_window, this));
}

Extent GradientStore::kept_of(GroupId group, const Extent& whole) const {
  return rank_.placement.shards_gradients() ? rank_.own_shard(group, whole) : whole;
}

void GradientStore::begin_step(std::span<const MicroBatch> batches, Index waves,
                               double loss_scale) {
  if (rank_.placement.compact_gradients && waves > 1)
    throw std::logic_error("compact gradients need a step of one wave");
  waves_ = waves;
  loss_scale_ = loss_scale;
  std::ranges::fill(coarseness_, 0);
  for (Group& group : groups_) group.most_terms = 0;
  for (int number = 0; number < rank_.model.unit_count(); ++number) {
    const Unit& unit = rank_.model.unit(number);
    terms_by_unit_[number] = 0;
    if (trained_by_unit_[number].empty()) continue;
    for (const MicroBatch& batch : batches) {
      terms_by_unit_[number] += unit.gradient_terms(batch) +
                                Chunking{rank_.work.chunk_tokens}.chunks(std::ssize(batch.tokens)) -
                                1;
    }
    for (const GroupId id : trained_by_unit_[number]) {
      groups_[id].most_terms = std::max(groups_[id].most_terms, terms_by_unit_[number]);
    }
  }
  begin_passes();
}

void GradientStore::begin_passes() {
  for (GroupId id = 0; id < rank_.group_count(); ++id) {
    groups_[id].passes_left = rank_.users(id) * waves_;
    groups_[id].stored.reset();
  }
  squares_ = {};
}

// The units that use a group get equal shares of the integers' range.
float GradientStore::limit_of(GroupId group, Index terms, int coarseness) const {
  return std::ldexp(term_limit(terms * rank_.users(group)) * static_cast<float>(loss_scale_),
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
  if (!works_in_line()) make_room(unit);
}

void GradientStore::make_room(int unit) {
  std::vector<GroupId> arriving;
  for (const GroupId id : trained_by_unit_[unit]) {
    const Group& group = groups_[id];
    if (group.site == Site::window) arriving.push_back(id);
    if (group.site != Site::apart || window_.value().holds(group.item)) continue;
    window_.value().claim(group.item);
    window_.value().clear(group.item, place_of(unit, id));
  }
  if (arriving.empty() || window_.value().holds(unit)) return;
  // Sums that the open unit is still adding to cannot be fetched yet.
  if (open_unit_ &&
      std::ranges::find_first_of(arriving, trained_by_unit_[*open_unit_]) != arriving.end()) {
    return;
  }
  Window& window = window_.value();
  round_where([&](const Unrounded& sums) { return window.share_memory(sums.unit, unit); });
  window.claim(unit);
  if (works_in_line()) rank_.wait(window.end_of(unit), Awaited::gradients);
  for (const GroupId id : arriving) {
    const Group& group = groups_[id];
    const Extent whole = place_of(unit, id);
    const bool is_cleared = !group.stored || group.home.bytes < whole.bytes;
    if (is_cleared && works_in_line()) {
      rank_.copies.count({.within_device = whole.bytes});
      if (rank_.computes()) fill_bytes(rank_.machine().space, whole.data(), whole.bytes, 0);
    } else if (is_cleared) {
      window.clear(unit, whole);
    }
    if (group.stored) window.fetch(unit, {{group.home, kept_of(id, whole)}}, *group.stored);
  }
}

const std::vector<Accumulator>& GradientStore::open(int unit) {
  if (trained_by_unit_[unit].empty()) return table_;
  make_room(unit);
  open_unit_ = unit;
  const float units = fixed_units / static_cast<float>(loss_scale_);
  for (const GroupId group : trained_by_unit_[unit]) {
    if (const Group& own = groups_[group]; own.site != Site::home)
      rank_.wait(window_.value().end_of(own.site == Site::apart ? own.item : unit),
                 Awaited::gradients);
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
  if (last_pass || groups_[group].home.bytes < whole.bytes)
    after = rank_.sum_into_shard(group, whole, after);
  return last_pass ? rank_.sum_replicas(rank_.own_shard(group, whole), after) : after;
}

void GradientStore::close(int unit) {
  if (trained_by_unit_[unit].empty()) return;
  open_unit_.reset();
  for (const GroupId id : trained_by_unit_[unit]) {
    Group& group = groups_[id];
    const bool last_pass = --group.passes_left == 0;
    if (group.site == Site::home) {
      sum_over_ranks(id, group.home, last_pass, {});
    } else if (group.site == Site::window || last_pass) {
      send_home(unit, id);
    }
  }
  if (window_ && window_->holds(unit)) window_->forget(unit);
  // With no other rank to wait for, the sums are rounded while they are in cache.
  round_where([&](const Unrounded& /*sums*/) { return rank_.ranks == 1; });
}

void GradientStore::send_home(int unit, GroupId id) {
  Window& window = window_.value();
  Group& group = groups_[id];
  const int item = group.site == Site::apart ? group.item : unit;
  const Extent whole = place_of(unit, id);
  const Extent own = rank_.own_shard(id, whole);
  const bool last_pass = group.passes_left == 0;
  const Event summed = window.then(
      item, [&](const Event& after) { return sum_over_ranks(id, whole, last_pass, after); });
  if (keeps_rounded_totals_on_device(rank_, id)) {
    rank_.copies.count(Traffic::of({own, group.totals}));
    if (!rank_.arena.is_dry()) unrounded_.push_back({unit, id, summed});
  } else if (last_pass && offloaded()) {
    group.stored = window.release(item, {{own, group.totals}}, rounding_and_measuring(id));
  } else {
    group.stored = window.release(item, {{kept_of(id, whole), group.home}});
  }
  if (group.site == Site::apart) window.forget(item);
}

void GradientStore::round_where(const std::function<bool(const Unrounded&)>& is_due) {
  for (const Unrounded& sums : unrounded_) {
    if (!is_due(sums)) continue;
    rank_.wait(sums.summed, Awaited::gradients);
    if (!rank_.computes()) continue;
    const Group& group = groups_[sums.group];
    rank_.machine().kernels.block_squares(
        rank_.machine().space,
        rank_.own_shard(sums.group, place_of(sums.unit, sums.group)).elements<Fixed>(),
        std::ssize(group.squares.as<double>()), group.squares.elements<double>(),
        group.totals.elements<float>());
  }
  std::erase_if(unrounded_, is_due);
}

// The copying thread launches this, once the sum over ranks has ended. From the computing thread it
// would queue behind the next unit's kernels, and so would the copy. The norm then costs no pass
// over the home.
Narrowing GradientStore::rounding_and_measuring(GroupId group) {
  return {rounded_, [this, group, done = Index{0}](const DeviceLink& link, const Extent& sums,
                                                   const Extent& values) mutable {
            const Index blocks = sums.bytes / sum_bytes / block_size;
            rank_.machine().kernels.round_totals(
                link, {sums.elements<Fixed>(), blocks, values.elements<float>(),
                       lane_sums_.elements<double>(), block_squares_.elements<double>()});
            const std::span<double> squares = block_squares_on_host_.as<double>().first(blocks);
            link.copy(block_squares_.data(), squares.data(), blocks * Index{sizeof(double)});
            add_squares(group, done, squares);
            done += blocks * block_size;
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

void GradientStore::finish_on_device() {
  const Compute compute = rank_.compute();
  const std::vector<GroupId> trained = rank_.groups(Groups::trained);
  for (const GroupId id : trained) {
    const Group& group = groups_[id];
    if (!group.has_integer_totals) continue;
    compute.kernels.block_squares(compute.space, group.totals.elements<Fixed>(),
                                  std::ssize(group.squares.as<double>()),
                                  group.squares.elements<double>(), nullptr);
    const Index before = group.totals.offset - group.home.offset;
    const Index end = before + group.totals.bytes;
    fill_bytes(compute.space, group.home.data(), before, 0);
    fill_bytes(compute.space, group.home.data() + end, group.home.bytes - end, 0);
  }
  const std::span<double> all = block_squares_on_host_.as<double>();
  download(compute.space, block_squares_.elements<double>(), all);
  for (const GroupId id : trained) {
    const Extent& own = groups_[id].squares;
    add_squares(id, 0, block_squares_on_host_.slice(own.offset, own.bytes).as<double>());
  }
}

GradientStore::Outcome GradientStore::finish_step() {
  const Machine& machine = rank_.machine();
  round_where([](const Unrounded& /*sums*/) { return true; });
  if (window_) rank_.wait(window_->end(), Awaited::gradients);
  rank_.meet();
  if (!offloaded()) finish_on_device();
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
  for (const Group& group : groups_) {
    if (group.site == Site::home) fill_bytes(space, group.totals.data(), group.totals.bytes, 0);
  }
}

}  // namespace lockstep
