#pragma once

#include <span>

#include "io/weights/safetensors.hpp"
#include "io/weights/safetensors_writer.hpp"

namespace lockstep::test {

/// The `values` are those of all tensors, one after another. Any that are left out stay unwritten.
inline void write_weight_file(const Path& path, const std::vector<TensorSpec>& tensors, DType dtype,
                              std::span<const float> values) {
  std::vector<std::pair<std::string, StoredTensor>> stored;
  stored.reserve(tensors.size());
  for (const TensorSpec& tensor : tensors) {
    stored.emplace_back(tensor.name, StoredTensor{stored_name(dtype), tensor.shape, 0,
                                                  tensor.elements() * size_of(dtype)});
  }
  SafetensorsWriter writer(path, stored);
  for (const TensorSpec& tensor : tensors) {
    const Index count = std::min(tensor.elements(), std::ssize(values));
    std::vector<std::byte> bytes(count * size_of(dtype));
    for (Index i = 0; i < count; ++i) store_number(bytes.data(), dtype, i, values[i]);
    writer.write(tensor.name, 0, bytes);
    values = values.subspan(count);
  }
}

}  // namespace lockstep::test
