#include "parallel/engine/shard_map.hpp"

#include <algorithm>

namespace lockstep {

ShardMap::ShardMap(const std::vector<TensorSpec>& tensors, const std::vector<TensorId>& group,
                   int shards, Index block, Index granule, std::optional<Owners> owners)
    : shards_(shards), granule_(granule * block) {
  const auto [count, tensors_each] = owners.value_or(Owners{1, std::ssize(group)});
  const int shards_each = shards / count;
  Index offset = 0;
  for (const TensorId tensor : group) {
    if (std::ssize(entries_) % tensors_each == 0) offset = 0;
    entries_.push_back({tensor, offset, tensors[tensor].elements()});
    offset += round_up(tensors[tensor].elements(), block);
    shard_elements_ =
        std::max(shard_elements_, round_up(ceil_div(offset / block, shards_each), granule) * block);
  }
  for (Index i = 0; i < std::ssize(entries_); ++i)
    entries_[i].offset += i / tensors_each * shards_each * shard_elements_;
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
