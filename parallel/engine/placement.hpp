#pragma once

#include <limits>
#include <optional>

#include "offload/extent.hpp"
#include "offload/stream.hpp"

namespace lockstep {

/// Where state lives between its uses.
struct Homes {
  Tier optimizer = Tier::device;  ///< With the gradients' sums, and any separate masters.
  Tier weights = Tier::device;
  Tier activations = Tier::device;

  bool operator==(const Homes&) const = default;
  bool uses(Tier tier) const { return optimizer == tier || weights == tier || activations == tier; }
  bool offloads() const { return uses(Tier::host) || uses(Tier::disk); }
};

/// What the backward pass computes again, so that it need not be kept.
enum class Recompute {
  none,
  selective,  ///< The feed-forward networks' and experts' first products.
  full
};

/// Where the engine keeps state and in what order it works. None of it changes a result.
struct Placement {
  /// Shard groups split the optimizer's state from stage 1 on, gradients from 2, weights at 3.
  int zero = 0;
  int shard_size = 1;
  Index wave = 1;
  Recompute recompute = Recompute::none;
  Homes homes = {};
  std::optional<Stress> stress = {};
  /// Host memory that the state passes through on its way to and from a checkpoint.
  Index save_buffer_bytes = Index{16} << 20;
  /// The most device memory in which a GPU's terms of weight gradients may wait for later ones.
  Index held_term_bytes = std::numeric_limits<Index>::max();

  /// The ranks among which a block's experts stay put, while rows travel to them.
  int expert_ranks = 1;
  /// Only the groups in flight have integer sums, and the others keep their totals in fp32. Every
  /// step must be one wave, since a rounded partial sum would follow the layout.
  bool compact_gradients = false;
  /// In 16 bits, weights are rounded from their masters at each use, and no copy is kept.
  bool compact_weights = false;
  /// While generating, sharded or offloaded weights have a whole copy on the device.
  bool gathers_once = false;
  int row_ranks = 1;  ///< The ranks that share the chunks and heads of each micro-batch.

  /// The masters must be all that a rank has to fetch, and lie where its weights would.
  bool allows_compact_weights() const {
    return (shard_size == 1 || zero >= 3) && homes.weights == homes.optimizer;
  }

  /// Whether a rank has no state of the others' experts. Otherwise only the work is shared.
  bool parts_experts() const { return expert_ranks > 1 && shard_size % expert_ranks == 0; }
  bool shards_gradients() const { return zero >= 2 && shard_size > 1; }
  bool shards_weights() const { return zero >= 3 && shard_size > 1; }
};

}  // namespace lockstep
