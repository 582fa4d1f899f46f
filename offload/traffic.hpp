#pragma once

#include "offload/extent.hpp"

namespace lockstep {

/// Bytes that one rank moves. What passes between device and disk also crosses the host's link.
struct Traffic {
  Index to_device = 0;
  Index from_device = 0;
  Index disk_read = 0;
  Index disk_written = 0;
  Index sent = 0;  ///< To other ranks.

  static Traffic of(const Copy& copy) {
    const Tier from = copy.from.tier;
    const Tier to = copy.to.tier;
    return {to == Tier::device && from != to ? copy.to.bytes : 0,
            from == Tier::device && from != to ? copy.from.bytes : 0,
            from == Tier::disk ? copy.from.bytes : 0, to == Tier::disk ? copy.to.bytes : 0};
  }

  void add(const Traffic& other, Index times = 1) {
    to_device += other.to_device * times;
    from_device += other.from_device * times;
    disk_read += other.disk_read * times;
    disk_written += other.disk_written * times;
    sent += other.sent * times;
  }

  bool operator==(const Traffic&) const = default;
};

}  // namespace lockstep
