#pragma once

#include "model/core/numbers.hpp"

namespace lockstep {

/// Which keys of its own row a query attends to. Positions count from the start of the row.
struct AttentionMask {
  bool is_causal = true;
  std::int32_t window = 0;  ///< If set, the most keys that a query sees, its own included.
  /// If set, a query sees the last `local_blocks` blocks of this size, and of the earlier ones
  /// every `stride`-th, moved by `head_step` for each head.
  std::int32_t block = 0;
  std::int32_t local_blocks = 0;
  std::int32_t stride = 0;
  std::int32_t head_step = 0;
  std::int32_t shift = 1;  ///< Of the first head of a call.

  LOCKSTEP_INLINE Index first_key(Index query) const {
    return window > 0 && query >= window ? query - window + 1 : 0;
  }
  LOCKSTEP_INLINE Index last_key(Index query, Index length) const {
    return is_causal ? query : length - 1;
  }
  LOCKSTEP_INLINE Index first_query(Index key) const { return is_causal ? key : 0; }
  LOCKSTEP_INLINE Index last_query(Index key, Index length) const {
    return window > 0 && key + window < length ? key + window - 1 : length - 1;
  }

  /// For a key between the query's first and last.
  LOCKSTEP_INLINE bool skips(Index head, Index query, Index key) const {
    if (block == 0) return false;
    // A GPU divides 32-bit numbers much faster.
    const std::int32_t key_block = static_cast<std::int32_t>(key) / block;
    return static_cast<std::int32_t>(query) / block - key_block >= local_blocks &&
           (key_block + static_cast<std::int32_t>(head) * head_step + shift) % stride != 0;
  }

  /// Whether, in rows up to this length, every query sees exactly the keys up to its own.
  bool is_plainly_causal(Index length) const {
    return is_causal && (window == 0 || length <= window) &&
           (block == 0 || length <= Index{block} * local_blocks);
  }
};

}  // namespace lockstep
