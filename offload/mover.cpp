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

void Mover::move(std::span<const Copy> copies, const Narrowing& narrowing) {
  for (const Copy& copy : copies) narrowing.narrow ? start_narrowed(copy, narrowing) : start(copy);
  finish_all();
}

void Mover::start_narrowed(const Copy& copy, const Narrowing& narrowing) {
  const auto& [from, to] = copy;
  const Extent& room = narrowing.room;
  const bool arrives = from.tier != Tier::device;
  const bool leaves = to.tier != Tier::device;
  if (!arrives && !leaves) return narrowing.narrow(link(), from, to);
  const Index stretch = arrives ? room.bytes : 2 * room.bytes;
  for (Index done = 0; done < from.bytes; done += stretch) {
    const Extent source = from.slice(done, std::min(stretch, from.bytes - done));
    const Extent target = to.slice(done / 2, source.bytes / 2);
    const Extent between = room.slice(0, arrives ? source.bytes : target.bytes);
    if (arrives) {
      start({source, between});
      finish_all();
      narrowing.narrow(link(), between, target);
    } else {
      narrowing.narrow(link(), source, between);
      start({between, target});
    }
  }
}

void Mover::finish_all() {
  for (int later = 0; later < DiskQueue::depth; ++later) {
    finish((next_tag_ + later) % DiskQueue::depth);
  }
  next_tag_ = 0;
}

void Mover::start(const Copy& copy) {
  const auto& [from, to] = copy;
  if (from.bytes == 0) return;
  if (from.tier != Tier::disk && to.tier != Tier::disk) {
    return link().copy(from.data(), to.data(), from.bytes);
  }
  for (Index done = 0; done < from.bytes; done += piece_bytes) {
    const Index count = std::min(piece_bytes, from.bytes - done);
    finish(next_tag_);
    start_piece(next_tag_, {from.slice(done, count), to.slice(done, count)});
    next_tag_ = (next_tag_ + 1) % DiskQueue::depth;
  }
}

void Mover::start_piece(int tag, const Copy& piece) {
  auto [from, to] = piece;
  if (from.tier == Tier::disk) {
    if (to.tier == Tier::device) onward_[tag] = std::exchange(to, staging(tag, to.bytes));
    return disk().start_read(tag, from.offset, to.as<std::byte>());
  }
  if (from.tier == Tier::device) {
    const Extent buffer = staging(tag, from.bytes);
    link().copy(from.data(), buffer.data(), from.bytes);
    from = buffer;
  }
  disk().start_write(tag, to.offset, from.as<std::byte>());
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
