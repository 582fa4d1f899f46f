#include "io/data/batch_cut.hpp"

#include <cstdlib>

namespace lockstep {
namespace {

/// By the number of micro-batches that follow, the first row that they can start at and hold all
/// the rest. It ends with row 0, so its length gives the fewest micro-batches.
std::vector<Index> earliest_starts(std::span<const Index> lengths, BatchLimit limit) {
  std::vector<Index> starts{std::ssize(lengths)};
  while (starts.back() > 0) {
    const Index end = starts.back();
    Index first = end;
    Index tokens = 0;
    while (first > 0 && limit.holds(end - first + 1, tokens + lengths[first - 1])) {
      tokens += lengths[--first];
    }
    starts.push_back(first);
  }
  return starts;
}

}  // namespace

std::vector<Index> cut_by_count(Index rows, Index size) {
  std::vector<Index> sizes(rows / size, size);
  if (rows % size > 0) sizes.push_back(rows % size);
  return sizes;
}

std::vector<Index> cut_by_count_evenly(Index rows, Index size) {
  std::vector<Index> sizes = cut_by_count(rows, size);
  if (sizes.size() < 2 || 2 * sizes.back() >= size) return sizes;
  const Index both = size + sizes.back();
  sizes.back() = both / 2;
  sizes[sizes.size() - 2] = both - both / 2;
  return sizes;
}

// Each micro-batch takes the rows that the later ones have no room for, and then more while that
// brings it nearer to an equal share of what is left.
std::vector<Index> cut_by_tokens(std::span<const Index> lengths, BatchLimit limit) {
  const std::vector<Index> starts = earliest_starts(lengths, limit);
  // A row that exceeds the limit must not raise the others' share.
  const auto weight_of = [&](Index row) { return std::min(lengths[row], limit.tokens); };
  Index weight_left = 0;
  for (Index row = 0; row < std::ssize(lengths); ++row) weight_left += weight_of(row);

  std::vector<Index> sizes;
  sizes.reserve(starts.size() - 1);
  Index first = 0;
  for (Index left = std::ssize(starts) - 1; left > 0; --left) {
    const Index share = weight_left / left;
    Index end = first;
    for (Index tokens = 0; end < std::ssize(lengths); ++end) {
      const Index more = tokens + lengths[end];
      const bool is_needed = end == first || end < starts[left - 1];
      const bool is_nearer = std::abs(more - share) <= std::abs(tokens - share);
      if (!is_needed && !(is_nearer && limit.holds(end - first + 1, more))) break;
      tokens = more;
      weight_left -= weight_of(end);
    }
    sizes.push_back(end - first);
    first = end;
  }
  return sizes;
}

}  // namespace lockstep
