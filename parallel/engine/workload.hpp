#pragma once

#include <array>
#include <optional>

#include "model/model.hpp"
#include "parallel/engine/update_rule.hpp"

namespace lockstep {

/// What a model does in a job. All but the policy are frozen.
enum class ModelRole { policy, reference, teacher, reward_model };

inline const char* name_of(ModelRole role) {
  constexpr std::array names{"policy", "reference", "teacher", "reward model"};
  return names.at(static_cast<std::size_t>(role));
}

struct Workload;

/// A model that an engine runs beside the one that it trains. All its tensors are frozen.
struct FrozenWork {
  ModelRole role;
  const Model* model;
  /// It has the policy's tensors, but no groups for those that the policy keeps frozen.
  bool borrows_frozen_weights = false;
  bool has_policys_shapes = false;
  std::optional<BatchSize> largest = {};  ///< Or else it takes the policy's micro-batches.
  bool generates = false;                 ///< Along with the policy.

  Workload beside(const Workload& policy) const;
};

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
  std::vector<FrozenWork> frozen = {};
  bool samples = false;    ///< Each step generates its own answers.
  Index chunk_tokens = 0;  ///< Unless it is 0, micro-batches are cut into chunks of so many.
  BatchSize largest_generated = {};  ///< Bounds the passes of generating, which are never cut.

  bool trains() const { return optimization.has_value(); }
  Arithmetic arithmetic() const { return {dtype, back_end}; }
};

inline Workload FrozenWork::beside(const Workload& policy) const {
  return {.model = *model,
          .dtype = policy.dtype,
          .largest = largest.value_or(policy.largest),
          .optimization = std::nullopt,
          .back_end = policy.back_end,
          .cache_tokens = generates ? policy.cache_tokens : 0,
          .cache_sequences = generates ? policy.cache_sequences : 0,
          .chunk_tokens = policy.chunk_tokens,
          .largest_generated = generates ? policy.largest_generated : BatchSize{}};
}

}  // namespace lockstep
