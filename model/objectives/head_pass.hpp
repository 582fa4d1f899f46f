#pragma once

#include <functional>
#include <span>
#include <vector>

#include "model/parts/weight_term.hpp"
#include "model/units/unit.hpp"

namespace lockstep {

/// One micro-batch that has reached the head. Targets count from its start, and the functions that
/// say so are collective over the owners of its chunks.
struct HeadPass {
  struct Chunk {
    Pass pass;
    Matrix input, gradient;
    HeldTerms::Turn turn = {};
  };

  const Head& head;
  const Compute compute;
  const DeviceBatch& staged;
  const MicroBatch& batch;
  float* losses;  ///< Device memory for the objective's `floats_per_target`.
  /// This rank's. Without chunks in the recipe, the one is the whole micro-batch.
  std::vector<Chunk> chunks = {};
  Index chunk_count = 1;  ///< On all ranks.
  /// Adds up integers over the owners of chunks. Empty if there are no others.
  std::function<void(std::span<std::int64_t>)> sum_over_owners = {};
  const HeadPass* teacher = nullptr;  ///< The same micro-batch, if the objective needs it.

  /// As `Head::apply_loss`, for each own chunk.
  void apply_loss(const Head::Loss& loss, bool back_propagates) const;
  /// Whether that takes all targets of the micro-batch in one call of its loss.
  bool is_one_call() const {
    return chunk_count == 1 && staged.targets <= compute.needs.tile_targets;
  }
  /// As `Head::tile_logits`.
  Matrix logits_of(Index first, Index count) const;

  /// Collective. The start of `losses`, from whichever owner wrote each.
  std::vector<float> values(Index count) const;
  /// Collective. Each value comes from one owner, and is zero on the others.
  void share(std::span<double> own_values) const;
};

}  // namespace lockstep
