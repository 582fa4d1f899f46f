#pragma once

#include <vector>

#include "offload/traffic.hpp"

namespace lockstep {

/// What a step moves, by the stretch of work beside which it moves.
struct StepTraffic {
  /// Waves in a row that are alike.
  struct Waves {
    Index count = 1;
    Index micro_batches = 0;
    Traffic forward = {};
    Traffic backward = {};  ///< From the loss on.
  };

  std::vector<Waves> waves;  ///< The first entry is a single wave.
  Traffic update;
  Traffic generating_pass = {};  ///< If the step samples. It is no part of the total.

  Traffic total() const {
    Traffic sum = update;
    for (const Waves& alike : waves) {
      sum.add(alike.forward, alike.count);
      sum.add(alike.backward, alike.count);
    }
    return sum;
  }
};

}  // namespace lockstep
