#pragma once

#include "offload/window.hpp"
#include "parallel/engine/rank_context.hpp"

namespace lockstep {

/// One kind of activation, for every unit and every lane of a wave. It stays on the device, or
/// passes through a window: on the way forward it leaves while the next unit computes, and on the
/// way back it returns while the one after it does.
class ActivationStore {
 public:
  /// Neighbouring lanes of one size.
  struct Lanes {
    Index count;
    std::vector<Index> bytes;  ///< Of each, by unit.
  };
  /// Given each unit's bytes, returns device memory that starts with room for all, in their order.
  using Allocate = std::function<Extent(const std::vector<Index>&)>;

  /// With no `home`, nothing outlasts the next unit's forward pass. A home on the device comes from
  /// `allocate`, if that is given.
  ActivationStore(RankContext& rank, std::vector<Lanes> lanes, std::optional<Tier> home,
                  const Allocate& allocate = {});
  ActivationStore(RankContext& rank, Index lanes, std::vector<Index> lane_bytes,
                  std::optional<Tier> home)
      : ActivationStore(rank, std::vector{Lanes{lanes, std::move(lane_bytes)}}, home, {}) {}

  Extent of(int unit, Index lane) const;

  /// Waits until a unit's activations may be written.
  void open(int unit);
  /// Whether a later unit would overwrite them.
  bool sends_home(int unit) const { return passes_through(unit) && homes_[unit].bytes > 0; }
  /// If so, it starts sending the bytes that each lane has `used`.
  void release(int unit, const std::vector<Index>& used);
  void prefetch(int unit);
  void acquire(int unit);

 private:
  bool passes_through(int unit) const { return window_ && lanes_.front().bytes[unit] > 0; }
  Extent lane_in(const Extent& all, int unit, Index lane) const;

  RankContext& rank_;
  std::vector<Lanes> lanes_;
  std::vector<Extent> homes_;
  std::vector<std::vector<Copy>> returns_;  ///< By unit: the copies that bring it back.
  std::optional<Window> window_;
};

}  // namespace lockstep
