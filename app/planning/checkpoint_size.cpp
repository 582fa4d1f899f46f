#include "app/planning/checkpoint_size.hpp"

#include <algorithm>

#include "io/checkpoint/shard_header.hpp"

namespace lockstep {

CheckpointSize CheckpointSize::of(const Workload& work, int ranks) {
  const Model& model = work.model;
  const Optimization& optimization = work.optimization.value();
  CheckpointSize size{.files = ranks};
  for (const std::vector<TensorId>& group : model.groups) {
    if (group.empty() || model.tensors[group.front()].frozen) continue;
    Index blocks = 0;
    for (const TensorId id : group) {
      blocks += ceil_div(model.tensors[id].elements(), block_size);
      size.parameters += model.tensors[id].elements();
      size.value_bytes += optimization.state_bytes(model.tensors[id]);
      size.states = std::max(size.states, std::ssize(optimization.states_of(model.tensors[id])));
    }
    size.tensors += std::ssize(group);
    // Each rank writes one stretch of a group, which the end of each tensor cuts again.
    size.pieces += std::min(blocks, ranks + std::ssize(group) - 1);
  }
  return size;
}

Index CheckpointSize::file_bytes() const {
  constexpr Index header_bytes_of_dataset = 512;
  return value_bytes + states * (tensors * block_bytes + pieces * header_bytes_of_dataset);
}

Index CheckpointSize::bookkeeping_bytes() const {
  // Bounds on what was measured: for a rank's own shard, and for the manifest of all.
  constexpr Index bytes_for_tensor = 8192;
  constexpr Index bytes_for_piece = 640;
  const Index hdf5_cache_bytes = std::min(tensors * 65'536, Index{32} << 20);
  return hdf5_cache_bytes + tensors * bytes_for_tensor + pieces * bytes_for_piece;
}

}  // namespace lockstep
