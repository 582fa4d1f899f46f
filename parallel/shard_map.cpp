#include "parallel/shard_map.hpp"

#include <algorithm>

namespace lockstep {

ShardMap::ShardMap(const std::vector<TensorSpec>& tensors, const std::vector<TensorId>& group,
                   int shards, Index block)
    : shards_(shards) {
  Index offset = 0;
  for (const TensorId tensor : group) {
    entries_.push_back({tensor, offset, tensors[tensor].elements()});
    offset += round_up(tensors[tensor].elements(), block);
  }
  shard_elements_ = ceil_div(offset / block, shards) * block;
}

std::vector<Piece> ShardMap::pieces(int shard) const {
  const Index shard_begin = shard * shard_elements_;
  std::vector<Piece> result;
  for (const Entry& entry : entries_) {
    const Index begin = std::max(entry.offset, shard_begin);
    const Index end = std::min(entry.offset + entry.elements, shard_begin + shard_elements_);
    if (begin >= end) continue;
    result.push_back({entry.tensor, begin - entry.offset, end - begin, begin - shard_begin});
  }
  return result;
}

}  // namespace lockstep
