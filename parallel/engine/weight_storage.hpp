#pragma once

#include "offload/extent.hpp"
#include "parallel/engine/workload.hpp"

namespace lockstep {

/// How weights are encoded in memory, on disk and on the wire. Every block of `block_size` weights
/// takes the same bytes and stands alone, so stores may cut between any two.
class StorageType {
 public:
  constexpr explicit StorageType(DType dtype) : dtype_(dtype) {}
  static constexpr StorageType nf4() { return {}; }
  bool operator==(const StorageType&) const = default;

  /// Of so many weights, from a block boundary on.
  Index bytes_of(Index elements) const {
    return dtype_ ? elements * size_of(*dtype_)
                  : ceil_div(elements, block_size) * Index{sizeof(Nf4Block)};
  }
  Extent slice(const Extent& stored, Index first, Index count) const {
    return stored.slice(bytes_of(first), bytes_of(count));
  }

  // These two are not for NF4.
  /// Overwrites fp32 `values` in host memory with their encoding, and returns that.
  Extent encode(const Extent& values) const;
  /// What kernels get of weights that are on the device.
  Matrix matrix(const Extent& stored, Index rows, Index columns) const {
    return Matrix::dense(stored.data(), dtype_.value(), rows, columns);
  }

 private:
  constexpr StorageType() = default;

  std::optional<DType> dtype_;
};

inline constexpr StorageType master_type(DType::fp32);

/// How the weights of one group are stored.
struct GroupStorage {
  enum class Master {
    none,
    shared,   ///< The stored weights are in fp32, and serve as the master too.
    separate  ///< It lives with the optimizer's states, and each update rounds it.
  };

  StorageType type;  ///< Unless it is that of the passes, weights are converted for each use.
  Master master;

  /// The one place that decides it.
  static GroupStorage of(const Workload& work, GroupId group, bool is_compact = false);
};

/// A group is frozen as a whole or not at all.
bool is_frozen(const Model& model, GroupId group);

/// Divides a model's groups, so that the tensors of each are stored and updated in one way.
void group_by_storage(Model& model, const Optimization& optimization);

}  // namespace lockstep
