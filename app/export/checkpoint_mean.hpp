#pragma once

#include <deque>

#include "io/checkpoint/reader.hpp"

namespace lockstep {

/// The master weights of one checkpoint, or the mean of those of several, in whatever order they
/// are given. The mean of LoRA's factors is not that of the models, so the factors stand side by
/// side instead. With the same alpha, that adapter adds the mean of what the others add.
class CheckpointMean {
 public:
  /// Refuses checkpoints that do not belong together.
  explicit CheckpointMean(const std::vector<Path>& checkpoints);

  Index count() const { return std::ssize(readers_); }
  /// By step, and then by digest.
  std::vector<Path> folders() const;
  const CheckpointReader& last() const { return readers_.back(); }

  const std::vector<TensorSpec>& tensors() const { return tensors_; }
  const SmallFiles& small_files() const { return small_files_; }

  /// Visits all tensors in order, through a small buffer, and then verifies what it has read.
  void scan(const CheckpointReader::Visit& visit);
  /// Of what the last scan of several checkpoints visited.
  std::uint64_t digest() const { return digest_; }

 private:
  void widen_adapter();
  void visit_mean(Index tensor, const CheckpointReader::Visit& visit);
  std::vector<float> joined_factor(Index tensor);
  /// It lasts until the next call.
  std::span<const float> read(CheckpointReader& reader, Index tensor, Index first, Index count);

  std::deque<CheckpointReader> readers_;
  std::vector<TensorSpec> tensors_;
  SmallFiles small_files_;
  std::vector<Block> buffer_;
  std::uint64_t digest_ = 0;
};

/// Throws an input error that names both, and what keeps them from having a mean.
void require_common_mean(CheckpointReader& one, CheckpointReader& other);

}  // namespace lockstep
