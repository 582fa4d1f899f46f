#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/weights/stored_tensor.hpp"
#include "model/core/tensor_spec.hpp"

namespace lockstep {

/// The weights in a model folder: `model.safetensors` or the files that its index lists, else
/// `pytorch_model.bin` or the files of its index. Opening reads headers only.
class SafetensorsReader {
 public:
  /// The `stem` of a PEFT adapter's files is "adapter_model".
  explicit SafetensorsReader(const Path& folder, const std::string& stem = "model");

  /// Of every tensor in the files, by name.
  std::map<std::string, std::vector<Index>> shapes() const;

  /// From here on it is as if the files lacked the tensors whose names start so.
  void leave_out(std::string_view prefix);

  /// Refuses tensors that are missing, misshapen, or neither expected nor ignored.
  void check(const std::vector<TensorSpec>& expected,
             const std::vector<std::string>& ignored_patterns) const;
  bool holds(const TensorSpec& tensor) const { return find_entry(tensor) != nullptr; }

  /// Reads the elements from `first` on, and nothing else. They must be finite and, if the file
  /// holds a tied tensor twice, the same in both.
  void read(const TensorSpec& tensor, Index first, std::span<float> values) const;

  /// The narrowest type that holds all these tensors as they are stored.
  DType common_dtype(const std::vector<TensorSpec>& tensors) const;

 private:
  struct Entry : StoredTensor {
    std::size_t file;
  };

  void add_file(const Path& path);
  const Entry* find_entry(const TensorSpec& tensor) const;
  const Entry& entry_of(const TensorSpec& tensor) const;
  void check_entry(const std::string& name, const Entry& entry, const TensorSpec& tensor) const;
  void read_entry(const Entry& entry, Index first, std::span<float> values) const;

  Path folder_;
  std::vector<File> files_;
  std::map<std::string, Entry> entries_;
};

/// Writes one safetensors file from pieces that arrive in the order of `tensors`.
class SafetensorsWriter {
 public:
  /// A tensor that is also stored under its `other_names` must arrive in pieces of its own.
  SafetensorsWriter(const Path& path, const std::vector<TensorSpec>& tensors, DType dtype,
                    bool stores_other_names = false);

  void append(std::span<const float> values);
  void finish() const;

 private:
  struct Copy {
    Index begin, end, place;
  };

  File file_;
  DType dtype_;
  Index header_bytes_ = 0;
  Index bytes_ = 0;  ///< These count from the end of the header, and leave the copies out.
  Index written_ = 0;
  std::vector<Copy> copies_;
  std::vector<std::byte> buffer_;
};

}  // namespace lockstep
