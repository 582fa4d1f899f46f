#include "parallel/comm/staged_collectives.hpp"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

/// The same stretch of every part, on the device and side by side on the host.
template <class T>
struct Pieces {
  const DeviceLink& link;
  T* first_on_device;
  Index part_elements;
  Index count;
  std::span<T> on_host;

  void fetch(Index part) const {
    link.copy(first_on_device + part * part_elements, &on_host[part * count], bytes());
  }
  void put_back(Index part) const {
    link.copy(&on_host[part * count], first_on_device + part * part_elements, bytes());
  }
  Index bytes() const { return count * Index{sizeof(T)}; }
};

}  // namespace

StagedCollectives::StagedCollectives(const Topology& topology, Index buffer_bytes)
    : topology_(topology),
      buffer_bytes_(std::max(buffer_bytes, topology.shard.size() * Index{sizeof(Fixed)})),
      buffer_(Buffer::on_host("collectives", buffer_bytes_)) {}

template <class T, class Exchange>
void StagedCollectives::in_pieces(std::span<T> device, int parts, const Exchange& exchange) const {
  const Index part = std::ssize(device) / parts;
  const Index longest = buffer_bytes_ / Index{sizeof(T)} / parts;
  for (Index first = 0; first < part; first += longest) {
    const Index count = std::min(longest, part - first);
    exchange(Pieces<T>{link_, &device[first], part, count,
                       std::span(reinterpret_cast<T*>(buffer_.data()), count * parts)});
  }
}

void StagedCollectives::gather_shards(std::span<std::byte> group, Among among) {
  const Communicator& ranks = topology_.of(among);
  in_pieces(group, ranks.size(), [&](const Pieces<std::byte>& pieces) {
    pieces.fetch(ranks.rank());
    ranks.gather_parts(pieces.on_host);
    for (int part = 0; part < ranks.size(); ++part) {
      if (part != ranks.rank()) pieces.put_back(part);
    }
  });
}

void StagedCollectives::sum_into_shard(std::span<Fixed> group, Among among) {
  const Communicator& ranks = topology_.of(among);
  in_pieces(group, ranks.size(), [&](const Pieces<Fixed>& pieces) {
    for (int part = 0; part < ranks.size(); ++part) pieces.fetch(part);
    ranks.sum_own_part(pieces.on_host);
    pieces.put_back(ranks.rank());
  });
}

void StagedCollectives::pass_on(const Communicator& ranks, Parcel sent, Parcel received) const {
  const std::size_t half = buffer_bytes_ / 2;
  while (!sent.bytes.empty() || !received.bytes.empty()) {
    const Parcel out{sent.peer, {buffer_.data(), std::min(half, sent.bytes.size())}};
    const Parcel in{received.peer, {buffer_.data() + half, std::min(half, received.bytes.size())}};
    if (!out.bytes.empty()) link_.copy(sent.bytes.data(), out.bytes.data(), std::ssize(out.bytes));
    ranks.exchange({&out, 1}, {&in, 1});
    if (!in.bytes.empty()) link_.copy(in.bytes.data(), received.bytes.data(), std::ssize(in.bytes));
    sent.bytes = sent.bytes.subspan(out.bytes.size());
    received.bytes = received.bytes.subspan(in.bytes.size());
  }
}

// All ranks go round the ring by the same distances, so none waits for one that waits for it.
void StagedCollectives::exchange(std::span<const Parcel> sent, std::span<const Parcel> received,
                                 Between between) {
  const Communicator& ranks = topology_.of(between);
  const auto take_next = [](std::span<const Parcel>& rest, int peer) {
    while (!rest.empty() && rest.front().peer != peer) rest = rest.subspan(1);
    return rest.empty() ? Parcel{peer, {}} : std::exchange(rest, rest.subspan(1)).front();
  };
  for (int distance = 1; distance < ranks.size(); ++distance) {
    for (std::span out = sent, in = received; !out.empty() || !in.empty();) {
      pass_on(ranks, take_next(out, ranks.rank_after(distance)),
              take_next(in, ranks.rank_after(-distance)));
    }
  }
}

void StagedCollectives::sum_replicas(std::span<Fixed> shard) {
  in_pieces(shard, 1, [&](const Pieces<Fixed>& pieces) {
    pieces.fetch(0);
    topology_.data.sum_by_parts(pieces.on_host);
    pieces.put_back(0);
  });
}

}  // namespace lockstep
