#include "parallel/engine/weight_storage.hpp"

#include <algorithm>
#include <array>

#include "model/kernels/host/optimizer.hpp"

namespace lockstep {

Extent StorageType::encode(const Extent& values) const {
  if (*this == master_type) return values;
  const Index count = std::ssize(values.as<float>());
  std::array<float, block_size> exact;
  for (Index first = 0; first < count; first += block_size) {
    const Index length = std::min(block_size, count - first);
    std::copy_n(values.elements<float>(first), length, exact.begin());
    host::round_weights(exact.data(), matrix(slice(values, first, length), 1, length));
  }
  return slice(values, 0, count);
}

GroupStorage GroupStorage::of(const Workload& work, GroupId group, bool is_compact) {
  const StorageType type(work.dtype);
  if (is_frozen(work.model, group)) {
    const bool is_quantised = work.model.tensors[work.model.groups[group].front()].nf4.has_value();
    return {is_quantised ? StorageType::nf4() : type, Master::none};
  }
  if (type == master_type || (is_compact && work.trains())) return {master_type, Master::shared};
  return {type, work.trains() ? Master::separate : Master::none};
}

void group_by_storage(Model& model, const Optimization& optimization) {
  model.split_groups([&](const TensorSpec& one, const TensorSpec& other) {
    if (one.frozen != other.frozen || one.nf4.has_value() != other.nf4.has_value()) return false;
    return one.frozen || optimization.states_of(one) == optimization.states_of(other);
  });
}

bool is_frozen(const Model& model, GroupId group) {
  const std::vector<TensorId>& tensors = model.groups[group];
  return !tensors.empty() && model.tensors[tensors.front()].frozen;
}

}  // namespace lockstep
