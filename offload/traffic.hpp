#pragma once

#include "offload/extent.hpp"

namespace lockstep {

/// What one rank moves, in bytes. What passes between device and disk also crosses the host's link.
struct Traffic {
  Index to_device = 0;
  Index from_device = 0;
  Index disk_read = 0;
  Index disk_written = 0;
  Index sent = 0;              ///< To other ranks.
  Index sent_to_replicas = 0;  ///< The part of that which leaves the shard group.
  Index sent_in_row = 0;       ///< The part that passes between chunks and heads.
  Index within_device = 0;     ///< Read plus written there by copies, fills and narrowing.
  /// Counts. They are of the collectives on weights and gradients, and of the messages that a ring
  /// or a direct exchange sends for them, however the library cuts those.
  Index collectives = 0;
  Index messages = 0;

  static Traffic of(const Copy& copy) {
    const Tier from = copy.from.tier;
    const Tier to = copy.to.tier;
    const Index both = copy.from.bytes + copy.to.bytes;
    if (from == Tier::device && to == Tier::device) return {.within_device = both};
    // A longer source is narrowed on the device.
    const Index bytes = from == Tier::device ? copy.to.bytes : copy.from.bytes;
    return {.to_device = to == Tier::device ? bytes : 0,
            .from_device = from == Tier::device ? bytes : 0,
            .disk_read = from == Tier::disk ? bytes : 0,
            .disk_written = to == Tier::disk ? bytes : 0,
            .within_device = copy.from.bytes > copy.to.bytes ? both : 0};
  }

  void add(const Traffic& other, Index times = 1) {
    to_device += other.to_device * times;
    from_device += other.from_device * times;
    disk_read += other.disk_read * times;
    disk_written += other.disk_written * times;
    sent += other.sent * times;
    sent_to_replicas += other.sent_to_replicas * times;
    sent_in_row += other.sent_in_row * times;
    within_device += other.within_device * times;
    collectives += other.collectives * times;
    messages += other.messages * times;
  }

  bool operator==(const Traffic&) const = default;
};

}  // namespace lockstep
