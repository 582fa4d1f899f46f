#pragma once

#include <optional>
#include <vector>

#include "model/core/tensor_spec.hpp"
#include "model/units/unit.hpp"

namespace lockstep {

/// The elements of one tensor that lie in one shard. Padding is never part of a piece.
struct Piece {
  TensorId tensor = 0;
  Index first = 0;  ///< In the tensor.
  Index count = 0;
  Index offset = 0;
};

/// A parameter group as one flat array: each tensor padded to whole blocks, and the whole padded to
/// equal shards. Late shards may hold little or nothing.
class ShardMap {
 public:
  struct Entry {
    TensorId tensor;
    Index offset;
    Index elements;
  };

  /// Equal runs of shards, each of which holds whole tensors.
  struct Owners {
    int count;
    Index tensors;  ///< For each. The last ones may get fewer, or none.
  };

  /// Shards hold a multiple of `granule` blocks.
  ShardMap(const std::vector<TensorSpec>& tensors, const std::vector<TensorId>& group, int shards,
           Index block = block_size, Index granule = 1, std::optional<Owners> owners = {});

  const std::vector<Entry>& entries() const { return entries_; }
  /// Shards, and what is cut from them for the disk, hold a multiple of this many elements.
  Index granule() const { return granule_; }
  Index shard_elements() const { return shard_elements_; }
  Index elements() const { return shard_elements_ * shards_; }
  /// Those in a stretch of a shard, with offsets from the stretch's start.
  std::vector<Piece> pieces(int shard, Index first, Index count) const;

 private:
  std::vector<Entry> entries_;
  int shards_;
  Index granule_;
  Index shard_elements_ = 0;
};

}  // namespace lockstep
