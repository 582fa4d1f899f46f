#pragma once

#include <functional>
#include <optional>

#include "model/core/device_link.hpp"
#include "offload/arena.hpp"
#include "offload/disk_queue.hpp"

namespace lockstep {

/// Rewrites a piece of a copy in host memory, leaving the shorter result at its start. The pieces
/// come in their order.
using Narrowing = std::function<void(std::span<std::byte>)>;

/// Copies between any two tiers on the calling thread. A copy that involves the disk goes piece by
/// piece, so that the disk works on some pieces while another crosses to or from the device.
class Mover {
 public:
  static constexpr Index piece_bytes = Index{1} << 20;

  /// Copies between device and disk need `staging`, and so do narrowing ones.
  Mover(Arena& arena, bool staging);

  /// With `narrow`, each destination is shorter than its source by the factor that it applies.
  void move(std::span<const Copy> copies, const Narrowing& narrow = {});
  void fill(const Extent& device, unsigned char value) const;

 private:
  void start(int tag, const Copy& piece, const Narrowing& narrow);
  void finish(int tag);
  Extent staging(int tag, Index bytes) const;
  DiskQueue& disk();
  const DeviceLink& link() const { return link_.value(); }

  Arena& arena_;
  Extent staging_;
  std::optional<DeviceLink> link_;
  std::optional<DiskQueue> disk_;
  /// By tag: where a piece goes once it has been read into the staging buffer.
  std::array<Extent, DiskQueue::depth> onward_;
};

}  // namespace lockstep
