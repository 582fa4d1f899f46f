#pragma once

#include <optional>

#include "io/system/file.hpp"

namespace lockstep {

/// The weights that a PATH stands for. A finished run stands for the step that its `model/` holds,
/// and any other for its newest checkpoint.
struct TrainedWeights {
  Path folder;
  bool is_checkpoint = false;  ///< Or else it is a model or an adapter.
  std::optional<Index> step = {};

  /// A checkpoint of the step comes before `model/`, which may be rounded.
  static TrainedWeights find(const Path& path);

  /// Such as "step 12 (run/model)".
  std::string describe() const;
};

}  // namespace lockstep
