#include "offload/mover.hpp"

#include <algorithm>
#include <utility>

namespace lockstep {

Mover::Mover(Arena& arena, bool staging)
    : arena_(arena),
      staging_(arena.allocate(Tier::host, "transfer buffers",
                              staging ? DiskQueue::depth * piece_bytes : 0)) {
  if (!arena.is_dry()) link_.emplace();
}

void Mover::fill(const Extent& device, unsigned char value) const {
  link().fill(device.data(), device.bytes, value);
}

void Mover::move(std::span<const Copy> copies, const Narrowing& narrow) {
  int tag = 0;
  for (const auto& [from, to] : copies) {
    if (from.bytes == 0) continue;
    if (from.tier != Tier::disk && to.tier != Tier::disk && !narrow) {
      link().copy(from.data(), to.data(), from.bytes);
      continue;
    }
    const Index factor = from.bytes / to.bytes;
    for (Index done = 0; done < from.bytes; done += piece_bytes) {
      const Index count = std::min(piece_bytes, from.bytes - done);
      finish(tag);
      start(tag, {from.slice(done, count), to.slice(done / factor, count / factor)}, narrow);
      // With no disk to wait for, one buffer will do, and it stays in cache.
      if (from.tier == Tier::disk || to.tier == Tier::disk) tag = (tag + 1) % DiskQueue::depth;
    }
  }
  for (int later = 0; later < DiskQueue::depth; ++later) finish((tag + later) % DiskQueue::depth);
}

void Mover::start(int tag, const Copy& piece, const Narrowing& narrow) {
  auto [from, to] = piece;
  if (from.tier == Tier::disk) {
    if (to.tier == Tier::device) onward_[tag] = std::exchange(to, staging(tag, to.bytes));
    return disk().start_read(tag, from.offset, to.as<std::byte>());
  }
  if (from.tier == Tier::device || narrow) {
    const Extent buffer = staging(tag, from.bytes);
    link().copy(from.data(), buffer.data(), from.bytes);
    if (narrow) narrow(buffer.as<std::byte>());
    from = buffer.slice(0, to.bytes);
  }
  if (to.tier == Tier::disk) return disk().start_write(tag, to.offset, from.as<std::byte>());
  link().copy(from.data(), to.data(), to.bytes);
}

void Mover::finish(int tag) {
  if (disk_) disk_->finish(tag);
  const Extent to = std::exchange(onward_[tag], {});
  if (to.bytes > 0) link().copy(staging(tag, to.bytes).data(), to.data(), to.bytes);
}

Extent Mover::staging(int tag, Index bytes) const {
  if (staging_.bytes == 0) throw std::logic_error("a copy needs staging buffers and has none");
  return staging_.slice(tag * piece_bytes, bytes);
}

DiskQueue& Mover::disk() { return disk_ ? *disk_ : disk_.emplace(*arena_.disk()); }

}  // namespace lockstep
