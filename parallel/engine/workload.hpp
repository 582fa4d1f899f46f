#pragma once

#include <optional>

#include "model/model.hpp"
#include "parallel/engine/update_rule.hpp"

namespace lockstep {

/// The part of a recipe that an engine is built for.
struct Workload {
  const Model& model;
  DType dtype;
  BatchSize largest;                         ///< Bounds every micro-batch to come.
  std::optional<Optimization> optimization;  ///< With none, the engine can only evaluate.
  BackEnd back_end = native_back_end();      ///< Only a dry run may have another.
  Index cache_tokens = 0;     ///< Rows of each layer's key-value cache, for generating.
  Index cache_sequences = 0;  ///< Likewise, of each recurrent layer's states.

  /// If they are known: bounds on the tokens of any training step's longest micro-batch, of its
  /// second longest and so on.
  std::vector<Index> ranked_tokens = {};
  Index most_micro_batches = 0;  ///< Of any step; 0 if the planner's own count is a bound.

  bool trains() const { return optimization.has_value(); }
  Arithmetic arithmetic() const { return {dtype, back_end}; }
};

}  // namespace lockstep
