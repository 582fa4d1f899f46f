#include "parallel/engine/shard_map.hpp"

#include <algorithm>

namespace lockstep {

ShardMap::ShardMap(const std::vector<TensorSpec>& tensors, const std::vector<TensorId>& group,
                   int shards, Index block, Index granule)
    : shards_(shards) {
  Index offset = 0;
  for (const TensorId tensor : group) {
    entries_.push_back({tensor, offset, tensors[tensor].elements()});
    offset += round_up(tensors[tensor].elements(), block);
  }
  shard_elements_ = round_up(ceil_div(offset / block, shards), granule) * block;
}

std::vector<Piece> ShardMap::pieces(int shard, Index first, Index count) const {
  const Index start = shard * shard_elements_ + first;
  std::vector<Piece> result;
  for (const Entry& entry : entries_) {
    const Index begin = std::max(entry.offset, start);
    const Index end = std::min(entry.offset + entry.elements, start + count);
    if (begin >= end) continue;
    result.push_back({entry.tensor, begin - entry.offset, end - begin, begin - start});
  }
  return result;
}

}  // namespace lockstep
