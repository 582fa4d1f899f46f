#pragma once

#include <map>

#include "io/checkpoint/reader.hpp"

namespace lockstep {

/// A checkpoint that stands for its export, be that a model or an adapter. The export's small files
/// are in a temporary folder, and the weights are read where they lie. All shards stay open, so the
/// run may delete them meanwhile.
class OpenCheckpoint {
 public:
  explicit OpenCheckpoint(const Path& checkpoint);
  OpenCheckpoint(const OpenCheckpoint&) = delete;
  OpenCheckpoint& operator=(const OpenCheckpoint&) = delete;
  ~OpenCheckpoint() { remove_files(); }

  /// Whether the folder is a checkpoint, be it a damaged one.
  static bool lies_in(const Path& folder);

  const Path& path() const { return reader_.folder(); }
  CheckpointReader& reader() { return reader_; }
  /// Empty until whoever opened the checkpoint has filled it.
  const Path& files() const { return files_; }
  void remove_files() const;

  /// A tensor goes by its name in the model, or in an adapter.
  bool holds(const TensorSpec& tensor) const { return number_of(tensor) >= 0; }
  /// Under the names of an adapter's file.
  std::map<std::string, std::vector<Index>> adapter_shapes() const;
  /// As `SafetensorsReader::check`.
  void check(const std::vector<TensorSpec>& expected,
             const std::vector<std::string>& ignored_patterns) const;
  /// Of the master weights, which the caller must have verified.
  void read(const TensorSpec& tensor, Index first, std::span<float> values) const;

 private:
  Index number_of(const TensorSpec& tensor) const;

  mutable CheckpointReader reader_;
  std::map<std::string, Index> numbers_;  ///< By the name in an adapter.
  Path files_;
};

}  // namespace lockstep
