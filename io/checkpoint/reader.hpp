#pragma once

#include <functional>
#include <mutex>

#include "io/checkpoint/shard_header.hpp"

namespace lockstep {

/// Reads any parts of a checkpoint's tensors, however they were cut when it was written. What is
/// wrong with their contents is thrown as Damage, and a failure to read them is not.
class CheckpointReader {
 public:
  /// Reads the manifest. A shard is opened by the first read that needs it.
  explicit CheckpointReader(Path folder);

  const Path& folder() const { return folder_; }
  const Manifest& manifest() const { return manifest_; }

  /// Checks that every shard is there in full, without reading it.
  void require_all_shards() const;
  /// The source model's config and tokenizer.
  SmallFiles small_files();

  /// Throws an input error that names the first of the `needed` states that a tensor lacks.
  void require_states(Index tensor, const States& needed) const;

  /// `first` is on a block boundary. Threads may call it at once, and it is fastest into
  /// page-aligned memory. The values may be trusted only after `verify`.
  void read(std::string_view state, Index tensor, Index first, std::span<std::byte> values);
  /// The checksums of what has been read. Those of readers that each read a part add up.
  std::span<std::int64_t> sums() { return sums_; }
  /// Needs sums in which every element of the state counts once.
  void verify(std::string_view state) const;

  using Visit = std::function<void(const TensorSpec&, std::span<const float>)>;
  /// Reads all of a state in order, through a small buffer, and verifies it. Only an fp32 state may
  /// be visited.
  void scan(std::string_view state, const Visit& visit = {});
  /// Also checks the headers of the shards that no read has needed.
  void open_all_shards();

 private:
  struct Entry {
    std::size_t shard;
    std::size_t piece;
    std::size_t first_sum;
  };
  struct OpenShard {
    File file;
    File cached_file;
    Places places;
  };

  const StoredPiece& piece_of(const Entry& entry) const {
    return manifest_.shards[entry.shard].pieces[entry.piece];
  }
  void require_shard(const StoredShard& shard) const;
  const OpenShard& open(std::size_t number);
  void read_part(std::size_t state, const Entry& entry, Index first, std::span<std::byte> values);

  Path folder_;
  Manifest manifest_;
  std::vector<std::vector<Entry>> entries_;  ///< By tensor.
  std::vector<std::int64_t> sums_;
  std::vector<std::optional<OpenShard>> shards_;
  std::mutex mutex_;
};

}  // namespace lockstep
