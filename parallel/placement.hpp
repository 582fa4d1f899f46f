#pragma once

#include <cstdint>
#include <optional>

#include "model/core/numbers.hpp"

namespace lockstep {

/// Where the engine keeps state and in what order it works. None of it changes a result.
struct Placement {
  /// Shard groups split the optimizer's state from stage 1 on, gradients from 2, weights at 3.
  int zero = 0;
  int shard_size = 1;
  Index wave = 1;
  bool recompute = false;
  std::optional<std::uint64_t> stress_seed = {};

  bool shards_gradients() const { return zero >= 2 && shard_size > 1; }
  bool shards_weights() const { return zero >= 3 && shard_size > 1; }
};

}  // namespace lockstep
