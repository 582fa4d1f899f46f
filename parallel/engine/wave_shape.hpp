#pragma once

#include <algorithm>

#include "parallel/engine/placement.hpp"
#include "parallel/engine/workload.hpp"

namespace lockstep {

/// How a micro-batch is cut into chunks, and who computes them. Row ranks take one each, round
/// after round.
struct Chunking {
  static constexpr Index most_chunks = Index{1} << 14;  ///< Of a micro-batch.

  Index chunk_tokens = 0;  ///< With 0, the whole micro-batch is the one chunk.
  int row_ranks = 1;

  struct Range {
    Index first, count;
  };

  bool cuts() const { return chunk_tokens > 0; }
  Index chunks(Index tokens) const { return cuts() ? ceil_div(tokens, chunk_tokens) : 1; }
  Index rounds(Index tokens) const { return ceil_div(chunks(tokens), row_ranks); }
  /// The tokens of a rank in a round. It may have none in the last.
  Range chunk(Index tokens, Index round, int row_rank) const {
    if (!cuts()) return {0, round == 0 ? tokens : 0};
    const Index first = std::min((round * row_ranks + row_rank) * chunk_tokens, tokens);
    return {first, std::min(chunk_tokens, tokens - first)};
  }
  /// Of the first row rank, which has the most.
  Index most_own_tokens(Index tokens) const {
    const Index last = rounds(tokens) - 1;
    return last * chunk_tokens + chunk(tokens, last, 0).count;
  }
  BatchSize largest_chunk(BatchSize size) const {
    const Index tokens = chunk(size.tokens, 0, 0).count;
    if (tokens == size.tokens) return size;
    return {std::min(size.rows, tokens), tokens, std::min(size.longest_row, tokens)};
  }
};

/// What one rank sends through a unit before it starts the next. A lane holds one of its chunks.
struct WaveShape {
  Index micro_batches;
  BatchSize largest;  ///< Of a micro-batch.
  Chunking chunking;
  bool trains;
  Arithmetic arithmetic;

  static WaveShape of(const Workload& work, const Placement& placement) {
    WaveShape shape{placement.wave,
                    work.largest,
                    {work.chunk_tokens, placement.row_ranks},
                    work.trains(),
                    work.arithmetic()};
    shape.arithmetic.is_chunked = shape.chunking.cuts();
    return shape;
  }
  /// Generating takes each prompt whole, on one rank.
  static WaveShape for_generating(const Workload& work) {
    return {1, work.largest_generated, {}, false, work.arithmetic()};
  }

  Index rounds() const { return chunking.rounds(largest.tokens); }
  Index lanes() const { return micro_batches * rounds(); }
  BatchSize of_lane() const { return chunking.largest_chunk(largest); }
};

}  // namespace lockstep
