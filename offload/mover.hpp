#pragma once

#include <functional>
#include <optional>

#include "model/core/device_link.hpp"
#include "offload/arena.hpp"
#include "offload/disk_queue.hpp"

namespace lockstep {

/// Halves what a copy moves, in the device's memory.
struct Narrowing {
  /// Stands in for whichever end of the copy is not on the device.
  Extent room = {};
  /// Gets the source's stretches in their order.
  std::function<void(const DeviceLink&, const Extent& from, const Extent& to)> narrow = {};
};

/// Copies between any two tiers on the calling thread. A copy that involves the disk goes piece by
/// piece, so that the disk works on some pieces while another crosses to or from the device.
class Mover {
 public:
  static constexpr Index piece_bytes = Index{1} << 20;

  /// Copies between device and disk need `staging`.
  Mover(Arena& arena, bool staging);

  /// With a `narrowing`, each destination is half as long as its source.
  void move(std::span<const Copy> copies, const Narrowing& narrowing = {});
  void fill(const Extent& device, unsigned char value) const;

 private:
  /// A source on the device is free again when this returns.
  void start(const Copy& copy);
  void start_piece(int tag, const Copy& piece);
  void finish(int tag);
  void finish_all();
  void start_narrowed(const Copy& copy, const Narrowing& narrowing);
  Extent staging(int tag, Index bytes) const;
  DiskQueue& disk();
  const DeviceLink& link() const { return link_.value(); }

  Arena& arena_;
  Extent staging_;
  std::optional<DeviceLink> link_;
  std::optional<DiskQueue> disk_;
  int next_tag_ = 0;
  /// By tag: where a piece goes once it has been read into the staging buffer.
  std::array<Extent, DiskQueue::depth> onward_;
};

}  // namespace lockstep
