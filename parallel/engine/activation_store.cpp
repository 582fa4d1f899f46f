#include "parallel/engine/activation_store.hpp"

namespace lockstep {

ActivationStore::ActivationStore(RankContext& rank, std::vector<Index> lane_bytes,
                                 std::optional<Tier> home)
    : rank_(rank), lane_bytes_(std::move(lane_bytes)), returns_(lane_bytes_.size()) {
  std::vector<Index> sizes;
  for (Index& bytes : lane_bytes_) {
    bytes = round_up(bytes, page_bytes);
    sizes.push_back(bytes * rank.placement.wave);
  }
  if (home != Tier::device) {
    window_.emplace(rank.copies, "activations", sizes, home.value_or(Tier::device));
  }
  for (int unit = 0; unit < std::ssize(sizes); ++unit) {
    const bool needs_home = home && (!window_ || window_->is_overwritten_later(unit));
    homes_.push_back(needs_home ? rank.arena.allocate(*home, "activations", sizes[unit])
                                : Extent{});
  }
}

Extent ActivationStore::of(int unit, Index lane) const {
  return (window_ ? window_->place_of(unit) : homes_[unit]).part(lane, rank_.placement.wave);
}

void ActivationStore::open(int unit) {
  if (!passes_through(unit)) return;
  window_->claim(unit);
  rank_.wait(window_->end_of(unit), Awaited::activations);
}

void ActivationStore::release(int unit, const std::vector<Index>& used) {
  if (!passes_through(unit) || homes_[unit].bytes == 0) return;
  std::vector<Copy> copies;
  returns_[unit].clear();
  for (Index lane = 0; lane < std::ssize(used); ++lane) {
    const Index bytes = round_up(used[lane], page_bytes);
    const Extent place = of(unit, lane).slice(0, bytes);
    const Extent home = homes_[unit].part(lane, rank_.placement.wave).slice(0, bytes);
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
