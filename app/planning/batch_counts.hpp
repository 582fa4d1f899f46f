#pragma once

#include <string>
#include <vector>

#include "app/planning/layout.hpp"
#include "app/recipe/recipe.hpp"
#include "io/data/dataset.hpp"

namespace lockstep {

/// The micro-batches of a whole step, or of a round of evaluation.
struct BatchCounts {
  Index rows = 0;
  BatchSize largest = {};   ///< Bounds each of them.
  BatchSize together = {};  ///< Bounds all of them at once.
  Index row_tokens = 0;     ///< Bounds a row, which may hold a pair or several examples.
  // Their number may vary. The first three are from a sample of steps, and the last is a bound.
  Index fewest = 1;
  double mean = 1;
  Index planned = 1;  ///< The most in the sample.
  Index most = 1;
  std::vector<Index> ranked_tokens = {};  ///< As in `Workload`, if all steps were looked at.

  /// If it `may_follow_order`, it looks at the rows that each step will get, unless they are too
  /// many.
  static BatchCounts of_step(const Recipe& recipe, const Dataset& data,
                             bool may_follow_order = true);
  /// Of a step whose rows are as long as the recipe allows.
  static BatchCounts of_full_rows(const Recipe& recipe);
  /// Of a round that takes up to `count` micro-batches.
  static BatchCounts of_round(const Dataset& data, BatchLimit limit, Index count);

  /// What users should know about a step of about `step_tokens`.
  std::vector<std::string> describe(const Recipe& recipe, const Layout& layout,
                                    double step_tokens) const;
};

}  // namespace lockstep
