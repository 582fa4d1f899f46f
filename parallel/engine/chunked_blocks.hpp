#pragma once

#include "parallel/engine/activation_store.hpp"
#include "parallel/engine/row_exchange.hpp"
#include "parallel/engine/stages.hpp"

namespace lockstep {

/// Takes a micro-batch that is cut into chunks through a block with a mixer: all chunks through the
/// first half, then this rank's heads over all tokens, then all chunks through the second half. It
/// owns the memory of the heads.
class ChunkedBlocks {
 public:
  ChunkedBlocks(RankContext& rank, const WaveShape& shape, const Stages& stages);

  /// What the heads keep for the backward pass, by stage and micro-batch. Null if they keep
  /// nothing.
  ActivationStore* store() { return store_ ? &*store_ : nullptr; }
  Index bytes_of(int stage, BatchSize size) const { return need_of(stage, size).saved; }
  Index scratch_bytes() const { return most_.scratch; }

  /// One micro-batch at one block.
  struct Visit {
    int stage;
    /// In its wave, if a backward pass follows.
    std::optional<Index> place;
    Index tokens;
    const Pass& whole;
    /// These call the block's own functions, for this rank's chunk of a round.
    using OfChunk = std::function<void(Index round, const ChunkHalf&)>;
    OfChunk forward, backward;
  };

  /// Both are collective over the row ranks. The second repeats the first unless that was kept.
  void forward(const Visit& visit) const;
  void backward(const Visit& visit) const;
  /// In a dry run: counts what either moves for so many micro-batches of one length.
  void count(int stage, bool is_backward, Index micro_batches, Index tokens) const;

 private:
  class Passes;

  MemoryNeed need_of(int stage, BatchSize size) const;
  const Mixer* mixer_of(int stage) const;

  RankContext& rank_;
  const WaveShape& shape_;
  const Stages& stages_;
  RowExchange exchange_;
  MemoryNeed most_;
  std::optional<ActivationStore> store_;
  Extent recomputed_, gradients_;  ///< All stages and micro-batches use them in turn.
  Extent carried_;                 ///< Likewise, with a part for each round.
};

}  // namespace lockstep
