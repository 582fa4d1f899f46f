#pragma once

#include "model/model.hpp"

namespace lockstep {

/// Copies a micro-batch into device memory, and derives its positions.
class Staging {
 public:
  Staging(const Compute& compute, const Model& model, const MicroBatch& batch);

  /// If the arithmetic is chunked, it lacks what only the layers of a chunk read.
  DeviceBatch whole(Carver memory) const;
  /// Consecutive ones of the computed tokens. Its rows are the parts of rows that lie in it, and it
  /// shares memory with the `whole`.
  DeviceBatch chunk(const DeviceBatch& whole, Index first, Index count, Carver memory) const;

  static Index bytes(const Model& model, BatchSize size, bool is_chunked = false);
  static Index chunk_bytes(const Model& model, BatchSize size);

 private:
  /// What both a chunk and an uncut micro-batch have of their own.
  void complete(DeviceBatch& staged) const;

  const Compute& compute_;
  const Model& model_;
  const MicroBatch& batch_;
  SharedPrefixes shared_;
  std::vector<Token> tokens_;          ///< The computed ones.
  std::vector<std::int32_t> targets_;  ///< Their places among those.
};

}  // namespace lockstep
