#include "offload/window.hpp"

#include <algorithm>
#include <numeric>

namespace lockstep {
namespace {

Index largest_pair(std::span<const Index> sizes) {
  Index largest = 0;
  Index previous = 0;
  for (const Index size : sizes) {
    largest = std::max(largest, previous + size);
    previous = size;
  }
  return largest;
}

bool overlap(const Extent& a, const Extent& b) {
  return std::max(a.offset, b.offset) < std::min(a.offset + a.bytes, b.offset + b.bytes);
}

bool covers(const Extent& outer, const Extent& inner) {
  return outer.offset <= inner.offset && inner.offset + inner.bytes <= outer.offset + outer.bytes;
}

}  // namespace

Window::Window(CopyEngine& engine, const std::string& purpose, std::vector<Index> sizes, Tier home,
               int apart)
    : sizes_(std::move(sizes)),
      taking_turns_(static_cast<int>(sizes_.size()) - apart),
      shared_bytes_(largest_pair(std::span(sizes_).first(taking_turns_))),
      poisons_(engine.arena().poisons()),
      memory_(engine.arena().allocate(
          Tier::device, purpose, std::reduce(sizes_.end() - apart, sizes_.end(), shared_bytes_))),
      inward_(engine, home == Tier::disk),
      outward_(engine, home == Tier::disk) {}

Extent Window::place_of(int item) const {
  if (item < taking_turns_)
    return memory_.slice(item % 2 == 0 ? 0 : shared_bytes_ - sizes_[item], sizes_[item]);
  return memory_.slice(std::reduce(&sizes_[taking_turns_], &sizes_[item], shared_bytes_),
                       sizes_[item]);
}

bool Window::share_memory(int one, int other) const {
  return overlap(place_of(one), place_of(other));
}

bool Window::is_overwritten_later(int item) const {
  for (int later = item + 1; later < std::ssize(sizes_); ++later) {
    if (share_memory(item, later)) return true;
  }
  return false;
}

bool Window::holds(int item) const { return std::ranges::count(tenants_, item, &Tenant::item) > 0; }

Window::Tenant& Window::tenant(int item) {
  const auto found = std::ranges::find(tenants_, item, &Tenant::item);
  if (found == tenants_.end()) throw std::logic_error("an item was used outside its window");
  return *found;
}

void Window::claim(int item) {
  const Extent place = place_of(item);
  Event free;
  for (Tenant& earlier : tenants_) {
    if (!overlap(place, earlier.place)) continue;
    earlier.item = nothing;
    free = free + earlier.busy;
  }
  std::erase_if(tenants_, [&](const Tenant& earlier) { return covers(place, earlier.place); });
  tenants_.push_back({item, place, poisons_ ? inward_.fill(place, poison_byte, free) : free});
}

void Window::forget_all() {
  for (Tenant& each : tenants_) each.item = nothing;
}

Event Window::end() const {
  Event all;
  for (const Tenant& each : tenants_) all = all + each.busy;
  return all;
}

Event Window::clear(int item, const Extent& part) {
  return then(item, [&](const Event& free) { return inward_.fill(part, 0, free); });
}

Event Window::fetch(int item, std::vector<Copy> copies, const Event& stored, Narrowing narrowing) {
  return then(item, [&](const Event& free) {
    return inward_.copy(std::move(copies), free + stored, std::move(narrowing));
  });
}

Event Window::release(int item, std::vector<Copy> copies, Narrowing narrowing) {
  return then(item, [&](const Event& filled) {
    return outward_.copy(std::move(copies), filled, std::move(narrowing));
  });
}

}  // namespace lockstep
