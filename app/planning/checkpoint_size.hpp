#pragma once

#include "model/model.hpp"

namespace lockstep {

/// What a checkpoint of a model holds, when so many ranks write it.
struct CheckpointSize {
  Index tensors = 0;
  Index parameters = 0;
  Index pieces = 0;  ///< At most.
  Index files = 0;

  static CheckpointSize of(const Model& model, int ranks);

  Index value_bytes() const;
  /// With headers and padding.
  Index file_bytes() const;
  /// The host memory that a rank takes to save or resume it, beside the save buffer.
  Index bookkeeping_bytes() const;
};

}  // namespace lockstep
