#pragma once

#include "model/kernels/hopper/instructions.cuh"

namespace lockstep::hopper {

/// A warp's place in a ring of buffers.
template <int count>
struct Ring {
  static constexpr int bytes = 2 * count * Barrier::bytes;

  Shared barriers;
  int buffer = 0;
  int phase = 0;

  LOCKSTEP_ON_HOPPER Barrier full(int which) const { return {barriers + Barrier::bytes * which}; }
  LOCKSTEP_ON_HOPPER Barrier full() const { return full(buffer); }
  LOCKSTEP_ON_HOPPER Barrier empty(int which) const { return full(count + which); }

  LOCKSTEP_ON_HOPPER void start(int fillers, int emptiers) const {
    for (int which = 0; which < count; ++which) {
      full(which).start(fillers);
      empty(which).start(emptiers);
    }
  }
  LOCKSTEP_ON_HOPPER void await_full() const { full().wait(phase); }
  LOCKSTEP_ON_HOPPER void await_empty() const { empty(buffer).wait(phase ^ 1); }
  LOCKSTEP_ON_HOPPER void release(int which) const {
    if (lane() == 0) empty(which).arrive();
  }
  LOCKSTEP_ON_HOPPER void release() const { release(buffer); }
  LOCKSTEP_ON_HOPPER void advance() {
    if (++buffer < count) return;
    buffer = 0;
    phase ^= 1;
  }
  LOCKSTEP_ON_HOPPER void skip(unsigned buffers) {
    const unsigned end = buffer + buffers;
    buffer = end % count;
    phase ^= end / count % 2;
  }
};

}  // namespace lockstep::hopper
