#pragma once

#include "app/export/base_export.hpp"
#include "app/training/best_step.hpp"
#include "app/training/run.hpp"
#include "io/weights/model_folder.hpp"

namespace lockstep {

/// What a run that has taken all its `steps` exports. Only rank 0's `best`, `companions` and `base`
/// matter.
struct FinalModel {
  Index steps;
  const BestStep& best;
  DType dtype;
  const SmallFiles& companions;
  const std::optional<BaseContents>& base;  ///< If an adapter's own base is written too.

  /// Collective. Writes `model/`, which marks the run as finished, from the best step's checkpoint
  /// or else from the engine. All ranks call `between_groups`, and may communicate in it.
  void write(Run& run, const std::function<void()>& between_groups) const;
};

}  // namespace lockstep
