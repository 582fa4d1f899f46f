#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "model/core/batch.hpp"
#include "model/core/carver.hpp"
#include "model/kernels/back_end.hpp"
#include "model/kernels/kernels.hpp"

namespace lockstep {

using TensorId = int;
struct ChunkHalf;
class HeldTerms;
struct Routing;

/// How arithmetic is done, and where.
struct Compute : Arithmetic {
  const ExecSpace& space;
  const Kernels& kernels;
  bool has_lone_rows = false;  ///< Of the layers' products; see `Operand`.

  const Arithmetic& arithmetic() const { return *this; }
};

/// The places in a micro-batch of the tokens that have `TokenRows`, and their numbers among those.
struct TrainedTokens {
  Index count = 0;
  std::int32_t* positions = nullptr;
  std::int32_t* rows = nullptr;
};

struct RotaryTable {
  Matrix frequencies;
  Matrix angles;
};

/// The rows as they are in the `MicroBatch`; see `SharedPrefixes`.
struct WholeRows {
  Index tokens = 0;
  std::int32_t* row_starts = nullptr;
  std::int32_t* sources = nullptr;
  std::int32_t* places = nullptr;
};

/// A micro-batch in device memory, or a chunk of one. If it has `whole_rows`, it holds only the
/// tokens that are computed, and its longest row and the starts on the host are those of the whole
/// rows.
struct DeviceBatch {
  BatchSize size;
  Index targets = 0;
  Token* tokens = nullptr;
  std::int32_t* row_starts = nullptr;
  std::int32_t* target_positions = nullptr;
  Token* target_tokens = nullptr;
  std::int32_t* positions = nullptr;      ///< By token, in its sequence.
  std::int32_t* position_rows = nullptr;  ///< In a learned table.
  std::int32_t* token_types = nullptr;    ///< 1 in the second text of a pair.
  std::int32_t* cache_slots = nullptr;
  std::int32_t* sequences = nullptr;  ///< By row, while generating.
  bool continues_cache = false;
  /// By token and by target. Both are null when nothing is dropped.
  std::uint64_t* dropout_keys = nullptr;
  std::uint64_t* target_dropout_keys = nullptr;
  std::vector<RotaryTable> rotary_tables = {};  ///< One for each of the model's `rotaries`.
  TrainedTokens trained_tokens = {};
  /// Both are the `MicroBatch`'s, which must outlive this.
  const std::int32_t* row_starts_on_host = nullptr;
  bool is_full = false;
  std::optional<WholeRows> whole_rows = {};
  Index first_token = 0, first_target = 0;  ///< Of a chunk, in its micro-batch.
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
  Matrix states = {};  ///< While generating: what a recurrent layer keeps, a row per sequence.
  /// Values that later layers read besides the residual stream, an fp32 row per token. The gradient
  /// starts as zeros.
  Matrix shared = {}, shared_gradient = {};
  Routing* routing = nullptr;  ///< Of a block with experts, for it and for them.
  /// The second plane of a block's input: the sum of the experts before it.
  Matrix branch = {}, branch_gradient = {};

  /// If it is given, what is `MemoryNeed::repeatable` lies here and not among the saved. It does
  /// not outlast a call, so the backward pass computes it again.
  std::optional<Carver> repeated = {};
  const ChunkHalf* half = nullptr;  ///< For a chunk in a block that has a mixer.

  Matrix weight(TensorId id) const { return id < 0 ? Matrix{} : weights[id]; }
  /// It has no sums if the tensor is absent or frozen.
  Accumulator gradient(TensorId id) const { return id < 0 ? Accumulator{} : gradients[id]; }
};

/// What a layer keeps while generating.
struct CacheNeed {
  Index columns = 0;       ///< For each token, in the type of the pass.
  Index state_floats = 0;  ///< For each sequence.
  int lender = -1;         ///< An earlier unit, whose columns it reads in place of its own.
};

struct MemoryNeed {
  Index saved = 0;
  Index scratch = 0;
  Index repeatable = 0;  ///< The part of `saved` that is cheapest to compute again.
  Index carried = 0;     ///< Of a chunk, from one half of a block to the other.

  void widen(const MemoryNeed& other) {
    *this = {std::max(saved, other.saved), std::max(scratch, other.scratch),
             std::max(repeatable, other.repeatable), std::max(carried, other.carried)};
  }
};

}  // namespace lockstep
