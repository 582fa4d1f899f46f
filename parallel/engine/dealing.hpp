#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "model/core/batch.hpp"

namespace lockstep {

/// By rank or group of row ranks, the numbers of the micro-batches that it computes. Any choice
/// gives the same bits, so they are dealt longest first, back and forth, which evens out both the
/// ranks and each wave.
inline std::vector<std::vector<Index>> deal(std::span<const MicroBatch> batches, int ranks) {
  std::vector<Index> order(batches.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](Index i) { return batches[i].tokens.size(); });
  std::vector<std::vector<Index>> hands(ranks);
  for (Index place = 0; place < std::ssize(order); ++place) {
    const Index seat = place % ranks;
    hands[place / ranks % 2 == 0 ? seat : ranks - 1 - seat].push_back(order[place]);
  }
  return hands;
}

}  // namespace lockstep
