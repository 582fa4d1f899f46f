#include "io/checkpoint/shard_writer.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace lockstep {

ShardWriter::ShardWriter(const Path& folder, int number, const Manifest& manifest,
                         std::vector<StoredPiece> pieces)
    : manifest_(manifest),
      shard_{.file = fmt::format("shard-{:05}.h5", number), .pieces = std::move(pieces)},
      path_(folder / shard_.file),
      piece_of_tensor_(manifest.tensors.size(), shard_.pieces.size()) {
  for (std::size_t piece = 0; piece < shard_.pieces.size(); ++piece) {
    piece_of_tensor_[shard_.pieces[piece].tensor] = piece;
    shard_.pieces[piece].checksums.assign(manifest.states.size(), 0);
  }
}

void ShardWriter::open(Index step, const SmallFiles& files) {
  make_folder(path_.parent_path());
  places_ = lay_out_shard(path_, shard_, manifest_, step, files);
  const File& file = file_.emplace(File::update(path_));
  // A direct write would otherwise wait for each page that HDF5 has left in the cache.
  file.sync();
  file.prefer_direct_io();
  cached_file_.emplace(File::update(path_));
}

void ShardWriter::write(std::string_view state, Index tensor, Index first,
                        std::span<const std::byte> values) {
  const std::size_t state_number = manifest_.number_of(state);
  const State& kind = manifest_.states[state_number];
  const std::size_t number = piece_of_tensor_[tensor];
  StoredPiece& piece = shard_.pieces.at(number);
  const Index place = places_[state_number][number] + kind.bytes_of(first - piece.first);
  const std::uint64_t checksum = checksum_of(kind, manifest_.tensors[tensor], first, values);
  const bool is_direct = suits_direct_io(kind);
  const auto whole = is_direct ? values.first(values.size() / block_bytes * block_bytes) : values;
  (is_direct ? file_ : cached_file_).value().write_at(place, whole);
  if (whole.size() < values.size()) {
    Block last{};
    const std::span bytes = std::as_writable_bytes(std::span(last));
    std::ranges::copy(values.subspan(whole.size()), bytes.begin());
    file_.value().write_at(place + std::ssize(whole), bytes);
  }
  const std::lock_guard lock(mutex_);
  piece.checksums[state_number] += checksum;
}

void ShardWriter::close() {
  record_checksums(path_, shard_, manifest_);
  file_.value().resize(shard_.bytes);  // HDF5 cuts off the zeros after the last value.
  file_.value().sync();
  file_.reset();
  cached_file_.reset();
  shard_.header_checksum = checksum_of_header(File::open(path_), shard_);
}

}  // namespace lockstep
