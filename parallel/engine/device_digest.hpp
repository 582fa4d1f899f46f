#pragma once

#include <numeric>

#include "parallel/engine/weight_store.hpp"

namespace lockstep {

/// Hashes master weights that are on the device.
class DeviceDigest {
 public:
  DeviceDigest(RankContext& rank, Index longest_chunk)
      : rank_(rank),
        hashes_(rank.arena.allocate(Tier::device, "transfer buffers",
                                    longest_chunk / block_size * Index{sizeof(std::uint64_t)})),
        on_host_(rank.arena.allocate(Tier::host, "transfer buffers", hashes_.bytes)) {}

  /// Its part of the digest. This waits for the kernels.
  std::uint64_t of(const Chunk& chunk, const Extent& masters) const {
    const Traced traced("digest", "compute");
    const Compute compute = rank_.compute();
    Index blocks = 0;
    for (const Piece& piece : rank_.pieces(chunk)) {
      compute.kernels.block_hashes(compute.space, masters.elements<float>(piece.offset),
                                   piece.count, digest_seed(rank_.model, piece),
                                   hashes_.elements<std::uint64_t>(blocks));
      blocks += ceil_div(piece.count, block_size);
    }
    const auto hashes = on_host_.as<std::uint64_t>().first(blocks);
    download(compute.space, hashes_.elements<std::uint64_t>(), hashes);
    return std::reduce(hashes.begin(), hashes.end());
  }

 private:
  const RankContext& rank_;
  Extent hashes_;
  Extent on_host_;
};

}  // namespace lockstep
