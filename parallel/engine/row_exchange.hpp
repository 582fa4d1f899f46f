#pragma once

#include <array>
#include <optional>

#include "parallel/engine/rank_context.hpp"
#include "parallel/engine/wave_shape.hpp"

namespace lockstep {

/// Copies the legs of a mixer between the owners of chunks and the owners of heads. While a rank
/// works on one chunk, the rows for its next arrive and those of its last leave.
class RowExchange {
 public:
  RowExchange(RankContext& rank, const WaveShape& shape);

  struct Legs {
    std::optional<Leg> arriving, leaving;
  };
  using Rows = std::span<const LegRows>;
  using Work = std::function<void(Index round, Rows arrived, Rows leaving)>;

  /// Collective over the row ranks. Calls `work` for each own chunk of a micro-batch of so many
  /// tokens, and returns when all has arrived.
  void for_each_chunk(const Mixer& mixer, const Mixing& own, Index tokens, Legs legs,
                      const Work& work) const;
  /// What the first row rank sends for one leg.
  Traffic traffic_of(const Mixer& mixer, Leg leg, Index tokens) const;

 private:
  class Transfer;

  Index buffer_bytes(const Mixer& mixer, Leg leg) const;

  RankContext& rank_;
  const WaveShape& shape_;
  std::array<Extent, 2> arriving_, leaving_;  ///< For even and odd rounds.
};

}  // namespace lockstep
