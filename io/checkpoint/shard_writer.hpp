#pragma once

#include <mutex>

#include "io/checkpoint/shard_header.hpp"

namespace lockstep {

/// Writes one file of a checkpoint: `open`, then `write` on any threads at once, then `close`.
class ShardWriter {
 public:
  /// The `manifest` gives the tensors and the states. At most one of the `pieces` is of any tensor.
  /// It touches no file yet.
  ShardWriter(const Path& folder, int number, const Manifest& manifest,
              std::vector<StoredPiece> pieces);

  void open(Index step, const SmallFiles& files);
  /// Takes a part of a piece, cut between blocks. It is fastest from page-aligned memory.
  void write(std::string_view state, Index tensor, Index first, std::span<const std::byte> values);
  /// Returns once the file is on the storage device.
  void close();

  /// Complete after `close`.
  const StoredShard& shard() const { return shard_; }

 private:
  const Manifest& manifest_;
  StoredShard shard_;
  Path path_;
  std::vector<std::size_t> piece_of_tensor_;
  Places places_;
  std::optional<File> file_;
  std::optional<File> cached_file_;
  std::mutex mutex_;
};

}  // namespace lockstep
