#include "parallel/engine/activation_store.hpp"

namespace lockstep {

ActivationStore::ActivationStore(RankContext& rank, std::vector<Lanes> lanes,
                                 std::optional<Tier> home, const Allocate& allocate)
    : rank_(rank), lanes_(std::move(lanes)), returns_(lanes_.front().bytes.size()) {
  std::vector<Index> sizes(returns_.size());
  for (Lanes& alike : lanes_) {
    for (std::size_t unit = 0; unit < sizes.size(); ++unit) {
      alike.bytes[unit] = round_up(alike.bytes[unit], page_bytes);
      sizes[unit] += alike.count * alike.bytes[unit];
    }
  }
  if (home != Tier::device) {
    window_.emplace(rank.copies, "activations", sizes, home.value_or(Tier::device));
  } else if (allocate) {
    const Extent all = allocate(sizes);
    for (Index before = 0; const Index size : sizes) {
      homes_.push_back(all.slice(before, size));
      before += size;
    }
    return;
  }
  for (int unit = 0; unit < std::ssize(sizes); ++unit) {
    const bool needs_home = home && (!window_ || window_->is_overwritten_later(unit));
    homes_.push_back(needs_home ? rank.arena.allocate(*home, "activations", sizes[unit])
                                : Extent{});
  }
}

Extent ActivationStore::lane_in(const Extent& all, int unit, Index lane) const {
  Index before = 0;
  auto alike = lanes_.begin();
  for (; lane >= alike->count; lane -= alike++->count) before += alike->count * alike->bytes[unit];
  return all.slice(before + lane * alike->bytes[unit], alike->bytes[unit]);
}

Extent ActivationStore::of(int unit, Index lane) const {
  return lane_in(window_ ? window_->place_of(unit) : homes_[unit], unit, lane);
}

void ActivationStore::open(int unit) {
  if (!passes_through(unit)) return;
  window_->claim(unit);
  rank_.wait(window_->end_of(unit), Awaited::activations);
}

void ActivationStore::release(int unit, const std::vector<Index>& used) {
  std::vector<Copy> copies;
  returns_[unit].clear();
  for (Index lane = 0; lane < std::ssize(used); ++lane) {
    // A dry run gives all lanes one size.
    const Index bytes = std::min(round_up(used[lane], page_bytes), of(unit, lane).bytes);
    const Extent place = of(unit, lane).slice(0, bytes);
    const Extent home = lane_in(homes_[unit], unit, lane).slice(0, bytes);
    copies.push_back({place, home});
    returns_[unit].push_back({home, place});
  }
  // Whatever overwrites these bytes waits for them to leave, so a later fetch need not.
  window_->release(unit, std::move(copies));
}

void ActivationStore::prefetch(int unit) {
  if (!passes_through(unit) || window_->holds(unit)) return;
  window_->claim(unit);
  window_->fetch(unit, returns_[unit]);
}

void ActivationStore::acquire(int unit) {
  if (!passes_through(unit)) return;
  prefetch(unit);
  rank_.wait(window_->end_of(unit), Awaited::activations);
}

}  // namespace lockstep
