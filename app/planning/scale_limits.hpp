#pragma once

#include "app/planning/run_plan.hpp"

namespace lockstep {

/// The counts that limit how far a recipe spreads.
struct ScaleLimits {
  Index micro_batches = 0;
  Index chunks = 0;  ///< Of them all, if each is as long as the longest.
  /// Bounds for any data: the terms that one integer sum takes, and the pieces that a checkpoint's
  /// manifest lists.
  Index most_terms = 0;
  Index checkpoint_pieces = 0;
  Index checkpoint_files = 0;
  Index checkpoint_bytes = 0;

  static ScaleLimits of(const RunPlan& plan);

  nlohmann::ordered_json to_json() const;
};

}  // namespace lockstep
