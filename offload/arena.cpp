#include "offload/arena.hpp"

namespace lockstep {

Carver Arena::region(const std::string& purpose, Index bytes) {
  Carver counter;
  counter.region(bytes);
  const Index padded = counter.used();
  std::byte* data = buffers_.emplace_back(purpose, padded).data();
  bytes_by_purpose_[purpose] += padded;
  // Touching the pages now means that a run which starts does not run out of memory later.
  fill_bytes(space_, data, padded, poison_ ? 0xff : 0);
  return {data, padded};
}

void Arena::discard(void* data, Index bytes) const {
  // All ones is a NaN in fp32, bf16 and fp16.
  if (poison_) fill_bytes(space_, data, bytes, 0xff);
}

}  // namespace lockstep
