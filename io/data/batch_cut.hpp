#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "model/core/numbers.hpp"

namespace lockstep {

/// What a micro-batch may hold. It always holds at least one row, however long that is.
struct BatchLimit {
  Index rows;
  Index tokens = 0;         ///< With 0, only rows count.
  bool is_of_step = false;  ///< Whether `rows` are those of a whole step, which `tokens` then cut.

  BatchLimit(Index most_rows) : rows(most_rows) {}

  static BatchLimit in_tokens(Index tokens, Index most_rows) {
    BatchLimit limit(most_rows);
    limit.tokens = tokens;
    return limit;
  }
  static BatchLimit of_step(Index tokens, Index step_rows) {
    BatchLimit limit = in_tokens(tokens, step_rows);
    limit.is_of_step = true;
    return limit;
  }

  /// How many rows of this length it holds.
  Index rows_of(Index length) const {
    return tokens == 0 ? rows : std::clamp<Index>(tokens / std::max<Index>(length, 1), 1, rows);
  }
  bool holds(Index some_rows, Index their_tokens) const {
    return some_rows == 1 || (some_rows <= rows && (tokens == 0 || their_tokens <= tokens));
  }
};

// A cut of consecutive rows is the number of rows in each of its micro-batches.

/// All but the last have `size` rows.
std::vector<Index> cut_by_count(Index rows, Index size);
/// The same, but a last one of under half that size shares evenly with the one before it.
std::vector<Index> cut_by_count_evenly(Index rows, Index size);
/// The fewest that the limit allows, with near-equal numbers of tokens.
std::vector<Index> cut_by_tokens(std::span<const Index> lengths, BatchLimit limit);

}  // namespace lockstep
