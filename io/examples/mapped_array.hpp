#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "io/examples/watched_file.hpp"
#include "model/core/batch.hpp"

namespace lockstep {

/// Offsets and lengths: the whole of something small, or else blocks spread evenly over it. Each
/// starts at a multiple of any token's width. Stored fingerprints depend on this choice.
std::vector<std::pair<Index, Index>> sampled_blocks(Index bytes);

/// A whole file in the address space, read-only. Copies share the mapping.
class MappedFile {
 public:
  explicit MappedFile(const Path& path) : MappedFile(File::open(path)) {}

  const Path& path() const { return watched_.path; }
  const WatchedFile& watched() const { return watched_; }
  std::string_view bytes() const { return {start_.get(), static_cast<std::size_t>(size())}; }
  Index size() const { return watched_.bytes; }
  /// Stops the system from reading ahead.
  void expect_random_reads() const;
  std::vector<std::string_view> samples() const;
  /// Of its size and samples.
  std::uint64_t fingerprint(std::uint64_t seed) const;

 private:
  explicit MappedFile(const File& file);

  WatchedFile watched_;
  std::shared_ptr<const char> start_;
};

struct IntegerType {
  int bytes = 1;
  bool is_signed = false;

  std::string name() const;
};

/// Little-endian integers with any alignment, in a file that must outlive them.
class MappedArray {
 public:
  MappedArray() = default;
  MappedArray(std::string_view bytes, IntegerType type) : bytes_(bytes), type_(type) {}
  /// Refuses a file that is too short for them.
  MappedArray(const MappedFile& file, Index offset, Index count, IntegerType type);

  Index size() const { return std::ssize(bytes_) / type_.bytes; }
  IntegerType type() const { return type_; }
  Index operator[](Index at) const;
  /// Refuses a value that no token can be.
  std::vector<Token> tokens(Index begin, Index end) const;

 private:
  std::string_view bytes_;
  IntegerType type_;
};

}  // namespace lockstep
