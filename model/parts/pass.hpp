#pragma once

#include <vector>

#include "model/core/batch.hpp"
#include "model/core/carver.hpp"
#include "model/kernels/back_end.hpp"
#include "model/kernels/kernels.hpp"

namespace lockstep {

using TensorId = int;
class HeldTerms;

/// How arithmetic is done, and where.
struct Compute : Arithmetic {
  const ExecSpace& space;
  const Kernels& kernels;

  const Arithmetic& arithmetic() const { return *this; }
};

/// The places in a micro-batch of the tokens that have `TokenRows`, and their numbers among those.
struct TrainedTokens {
  Index count = 0;
  std::int32_t* positions = nullptr;
  std::int32_t* rows = nullptr;
};

/// A micro-batch in device memory.
struct DeviceBatch {
  BatchSize size;
  Index targets = 0;
  Token* tokens = nullptr;
  std::int32_t* row_starts = nullptr;
  std::int32_t* target_positions = nullptr;
  Token* target_tokens = nullptr;
  std::int32_t* positions = nullptr;    ///< By token, in its sequence.
  std::int32_t* token_types = nullptr;  ///< 1 in the second text of a pair.
  std::int32_t* cache_slots = nullptr;
  bool continues_cache = false;
  /// By token and by target. Both are null when nothing is dropped.
  std::uint64_t* dropout_keys = nullptr;
  std::uint64_t* target_dropout_keys = nullptr;
  Matrix rotary_frequencies = {};
  Matrix rotary_table = {};
  TrainedTokens trained_tokens = {};
  /// Both are the `MicroBatch`'s, which must outlive this.
  const std::int32_t* row_starts_on_host = nullptr;
  bool is_full = false;
};

/// All that a unit sees of one micro-batch. Only the tensors of its own groups are present.
struct Pass : Compute {
  const DeviceBatch& batch;
  const std::vector<Matrix>& weights;         ///< By TensorId.
  const std::vector<Accumulator>& gradients;  ///< By TensorId.
  Carver saved;                               ///< Kept from forward to backward.
  /// Kept for one call. A part takes what it needs, and leaves the rest to the parts that it calls.
  Carver scratch;
  Matrix cache = {};  ///< While generating: the layer's keys and values, a row per token.
  HeldTerms* held_terms = nullptr;  ///< With none, each `WeightTerm` is added at once.

  Matrix weight(TensorId id) const { return id < 0 ? Matrix{} : weights[id]; }
  /// It has no sums if the tensor is absent or frozen.
  Accumulator gradient(TensorId id) const { return id < 0 ? Accumulator{} : gradients[id]; }
};

struct MemoryNeed {
  Index saved = 0;
  Index scratch = 0;
};

}  // namespace lockstep
