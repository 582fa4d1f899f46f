#pragma once

#include "parallel/engine/workload.hpp"

namespace lockstep {

/// What a checkpoint of a workload that trains holds, when so many ranks write it.
struct CheckpointSize {
  Index tensors = 0;
  Index parameters = 0;
  Index pieces = 0;  ///< At most.
  Index files = 0;
  Index states = 0;  ///< The most of any tensor.
  Index value_bytes = 0;

  static CheckpointSize of(const Workload& work, int ranks);

  /// With headers and padding.
  Index file_bytes() const;
  /// The host memory that a rank takes to save or resume it, beside the save buffer.
  Index bookkeeping_bytes() const;
};

}  // namespace lockstep
