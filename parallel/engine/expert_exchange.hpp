#pragma once

#include <span>
#include <vector>

#include "model/units/expert_slice.hpp"
#include "parallel/engine/rank_context.hpp"
#include "parallel/engine/wave_shape.hpp"

namespace lockstep {

/// Runs a slice of experts that stay put on their ranks. The rows of one micro-batch travel to an
/// expert, go through the same products as at home, and come back unweighted and unrounded. Routing
/// and adding stay at home, so no bit changes.
///
/// A rank takes rows from one other at a time, so its memory does not grow with their number.
class ExpertExchange {
 public:
  ExpertExchange(RankContext& rank, const WaveShape& shape);

  /// A lane of this rank, and its stream's output or gradient.
  struct Visitor {
    Pass pass;
    Matrix stream;
  };

  /// Collective. `host` is a pass without a micro-batch, or null if this rank computes nothing.
  void run(const ExpertSlice& slice, bool is_backward, const Pass* host,
           std::span<const Visitor> lanes);
  /// In a dry run: counts what lanes with so many tokens in all move if they are routed evenly.
  void count(const ExpertSlice& slice, bool is_backward, Index lanes, Index tokens);

 private:
  class Round;

  struct Buffers {
    ExpertRows leaving, visiting;
    Matrix results;               ///< For all rows of a micro-batch.
    Index most_rows_at_once = 0;  ///< That the scratch memory of a pass holds.
  };
  Buffers carve(Carver& memory) const;

  RankContext& rank_;
  const WaveShape& wave_;
  Extent memory_;
};

}  // namespace lockstep
