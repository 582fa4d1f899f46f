#pragma once

#include <cstdint>

#include "model/core/carver.hpp"
#include "model/core/matrix.hpp"
#include "model/kernels/activation.hpp"
#include "model/kernels/attention_mask.hpp"
#include "model/kernels/dropout.hpp"

namespace lockstep {

inline constexpr Index max_head_size = 512;

/// Grouped-query attention over rows laid end to end. Matrices have a row per token, with
/// the heads side by side.
struct Attention {
  Matrix queries;
  Matrix keys;
  Matrix values;
  Matrix output;
  Matrix log_sums;  ///< fp32, a row per query head: the log of each softmax's denominator.
  Index head_size = 0;
  Index rows = 0;
  const std::int32_t* row_starts = nullptr;
  Index longest_row = 0;
  Carver workspace = {nullptr, 0};  ///< For the GPU kernels: `gpu::attention_workspace_bytes`.
  AttentionMask mask = {};
  Dropout dropout = {};  ///< Of the probabilities. An element is a key's position in its row.
  const std::int32_t* row_starts_on_host = nullptr;
  bool is_full = false;  ///< See `MicroBatch::is_full`.
  float score_cap = 0;   ///< If set, a score s becomes cap tanh(s / cap).
  /// Each head must have the bits that it would have in a call of its own. Each then has a key head
  /// to itself, and the call needs no workspace.
  bool has_lone_heads = false;

  LOCKSTEP_INLINE Index heads() const { return queries.columns / head_size; }
  LOCKSTEP_INLINE Index heads_per_key() const { return queries.columns / keys.columns; }
  LOCKSTEP_INLINE float scale() const { return 1.0F / sqrtf(static_cast<float>(head_size)); }
};

/// One new token of each sequence attends to a cache that already holds its own key and value.
struct CachedAttention {
  Matrix queries;
  Matrix keys;  ///< A sequence's lie in consecutive rows.
  Matrix values;
  Matrix output;
  Index head_size = 0;
  const std::int32_t* positions = nullptr;  ///< By query, in its sequence.
  const std::int32_t* slots = nullptr;      ///< By query, its row of the cache.
  AttentionMask mask = {};
  float score_cap = 0;
  Matrix sinks = {};  ///< As in `Sinks`, or empty.

  LOCKSTEP_INLINE Index heads() const { return queries.columns / head_size; }
  LOCKSTEP_INLINE Index key_column(Index head) const {
    return head / (queries.columns / keys.columns) * head_size;
  }
  LOCKSTEP_INLINE float scale() const { return 1.0F / sqrtf(static_cast<float>(head_size)); }
};

/// A logit for each head that joins the denominators of its softmaxes, after attention has run
/// without it. Attention's backward pass needs only the new output and log sums.
struct Sinks {
  Matrix logits;    ///< One row.
  Matrix log_sums;  ///< Attention's, which are updated.
  /// Both are written, in fp32, by token and head: the factor on the output, and its relative
  /// change by the logit.
  Matrix shares, slopes;
};

/// A score and its slope. A hidden key's minus infinity stays as it is.
LOCKSTEP_INLINE Sloped capped_score(float score, float cap) {
  return cap > 0 ? softly_capped(score, cap) : Sloped{score, 1};
}

struct AttentionGradients {
  Matrix output;  ///< Given; the next three are written.
  Matrix queries;
  Matrix keys;
  Matrix values;
  /// fp32, a value per token and head. The CPU kernels need two rows per token, as wide as the
  /// queries.
  Matrix scratch;
};

}  // namespace lockstep
