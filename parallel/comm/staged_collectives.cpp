#include "parallel/comm/staged_collectives.hpp"

#include <algorithm>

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

void StagedCollectives::pass_on(std::span<const std::byte> sent, std::span<std::byte> received,
                                int distance) {
  const Communicator& ranks = topology_.experts.value();
  const std::size_t half = buffer_bytes_ / 2;
  while (!sent.empty() || !received.empty()) {
    const std::span out(buffer_.data(), std::min(half, sent.size()));
    const std::span in(buffer_.data() + half, std::min(half, received.size()));
    if (!out.empty()) link_.copy(sent.data(), out.data(), std::ssize(out));
    ranks.pass_on(out, ranks.rank_after(distance), in, ranks.rank_after(-distance));
    if (!in.empty()) link_.copy(in.data(), received.data(), std::ssize(in));
    sent = sent.subspan(out.size());
    received = received.subspan(in.size());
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
