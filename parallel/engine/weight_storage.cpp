#include "parallel/engine/weight_storage.hpp"

#include <cstring>
#include <numeric>

namespace lockstep {

Index StorageType::blocks_in_whole_pages() const {
  return page_bytes / std::gcd(page_bytes, bytes_of(block_size));
}

Extent StorageType::encode(const Extent& values) const {
  if (*this == master_type) return values;
  const std::span<const float> exact = values.as<float>();
  for (Index i = 0; i < std::ssize(exact); ++i) {
    const std::uint16_t rounded = dtype_ == DType::bf16 ? to_bf16(exact[i]) : to_fp16(exact[i]);
    std::memcpy(values.data() + i * sizeof rounded, &rounded, sizeof rounded);
  }
  return slice(values, 0, std::ssize(exact));
}

GroupStorage GroupStorage::of(const Workload& work, GroupId group) {
  const StorageType type(work.dtype);
  if (is_frozen(work.model, group)) return {type, Master::none};
  if (type == master_type) return {type, Master::shared};
  return {type, work.trains() ? Master::separate : Master::none};
}

bool is_frozen(const Model& model, GroupId group) {
  const std::vector<TensorId>& tensors = model.groups[group];
  return !tensors.empty() && model.tensors[tensors.front()].frozen;
}

}  // namespace lockstep
