#pragma once

#include "offload/extent.hpp"
#include "parallel/engine/workload.hpp"

namespace lockstep {

/// How weights are encoded in memory, on disk and on the wire. Every block of `block_size` weights
/// takes the same bytes and stands alone, so stores may cut between any two.
class StorageType {
 public:
  constexpr explicit StorageType(DType dtype) : dtype_(dtype) {}
  bool operator==(const StorageType&) const = default;

  /// Of so many weights, from a block boundary on.
  Index bytes_of(Index elements) const { return elements * size_of(dtype_); }
  Extent slice(const Extent& stored, Index first, Index count) const {
    return stored.slice(bytes_of(first), bytes_of(count));
  }
  /// The fewest blocks that fill whole pages, as the disk tier needs.
  Index blocks_in_whole_pages() const;

  /// Overwrites fp32 `values` in host memory with their encoding, and returns that.
  Extent encode(const Extent& values) const;
  /// What kernels get of weights that are on the device.
  Matrix matrix(const Extent& stored, Index rows, Index columns) const {
    return Matrix::dense(stored.data(), dtype_, rows, columns);
  }

 private:
  DType dtype_;
};

inline constexpr StorageType master_type(DType::fp32);

/// How the weights of one group are stored.
struct GroupStorage {
  enum class Master {
    none,
    shared,   ///< The weights that units compute with are in fp32, and serve as the master too.
    separate  ///< It lives with the optimizer's states, and each update rounds it.
  };

  StorageType type;  ///< Of the weights that units compute with.
  Master master;

  /// The one place that decides it.
  static GroupStorage of(const Workload& work, GroupId group);
};

/// A group is frozen as a whole or not at all.
bool is_frozen(const Model& model, GroupId group);

}  // namespace lockstep
