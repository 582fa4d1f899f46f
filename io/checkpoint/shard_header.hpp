#pragma once

#include <array>

#include "io/checkpoint/manifest.hpp"
#include "io/weights/model_folder.hpp"

/// HDF5 lays a shard out and describes it. The values do not pass through the library, which would
/// move them through the page cache on one thread; they go straight to and from their places.
namespace lockstep {

inline constexpr Index block_bytes = block_size * sizeof(float);

/// The byte at which the values start, by state and piece. Each is a multiple of `block_bytes`, and
/// zeros fill a last block.
using Places = std::vector<std::vector<Index>>;

/// A narrower state's blocks do not fill pages, so it goes through the page cache.
inline bool suits_direct_io(const State& state) { return state.type == StateType::fp32; }

/// Values that fill a block of their own, aligned for direct I/O.
struct alignas(block_bytes) Block : std::array<float, block_size> {};

/// Creates the file with room for the shard's pieces, and sets its sizes. Of a `manifest`, these
/// functions use only the tensors and the states.
Places lay_out_shard(const Path& path, StoredShard& shard, const Manifest& manifest, Index step,
                     const SmallFiles& files);
void record_checksums(const Path& path, const StoredShard& shard, const Manifest& manifest);
std::uint64_t checksum_of_header(const File& file, const StoredShard& shard);

/// HDF5 can crash on a damaged file, so these need a header that matches its checksum.
Places read_places(const Path& path, const StoredShard& shard, const Manifest& manifest);
SmallFiles read_small_files(const Path& path);

}  // namespace lockstep
