#pragma once

#include "offload/window.hpp"
#include "parallel/engine/rank_context.hpp"

namespace lockstep {

/// One kind of activation, for every unit and every lane of a wave. It stays on the device, or
/// passes through a window: on the way forward it leaves while the next unit computes, and on the
/// way back it returns while the one after it does.
class ActivationStore {
 public:
  /// `lane_bytes` is by unit. With no `home`, nothing outlasts the next unit's forward pass.
  ActivationStore(RankContext& rank, std::vector<Index> lane_bytes, std::optional<Tier> home);

  Extent of(int unit, Index lane) const;

  /// Waits until a unit's activations may be written.
  void open(int unit);
  /// Starts sending home the bytes that each lane has `used`, if they would be overwritten.
  void release(int unit, const std::vector<Index>& used);
  void prefetch(int unit);
  void acquire(int unit);

 private:
  bool passes_through(int unit) const { return window_ && lane_bytes_[unit] > 0; }

  RankContext& rank_;
  std::vector<Index> lane_bytes_;
  std::vector<Extent> homes_;
  std::vector<std::vector<Copy>> returns_;  ///< By unit: the copies that bring it back.
  std::optional<Window> window_;
};

}  // namespace lockstep
