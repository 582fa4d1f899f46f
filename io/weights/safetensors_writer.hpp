#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "io/weights/stored_tensor.hpp"

namespace lockstep {

/// Writes one safetensors file, whose tensors may arrive in any order and in pieces.
class SafetensorsWriter {
 public:
  /// It takes their types, shapes and bytes, and chooses their offsets.
  SafetensorsWriter(const Path& path, std::vector<std::pair<std::string, StoredTensor>> tensors);

  /// Each byte is written once.
  void write(const std::string& name, Index offset, std::span<const std::byte> bytes);
  bool is_complete() const { return missing_bytes_ == 0; }
  void finish() const;

 private:
  File file_;
  std::map<std::string, Index> offsets_;
  Index header_bytes_ = 0;
  Index missing_bytes_ = 0;
};

}  // namespace lockstep
