#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "model/core/numbers.hpp"

namespace lockstep {

/// The disk tier of one rank: a file with no name, so that it vanishes however the process ends and
/// never meets another job's. Offsets, lengths and addresses are whole pages. Threads may use
/// different pages at once. Every failure is an exception that names the folder and the cause.
class DiskFile {
 public:
  using Checksum = std::uint32_t;

  /// Reserves a page for each of `checksums`. Creates `folder` if only its last part is missing.
  DiskFile(std::string folder, std::span<Checksum> checksums);
  DiskFile(const DiskFile&) = delete;
  DiskFile& operator=(const DiskFile&) = delete;

  int descriptor() const { return descriptor_.number; }
  /// Whether it bypasses the page cache.
  bool is_direct() const { return direct_; }

  void read(Index offset, std::span<std::byte> bytes) const;
  void write(Index offset, std::span<const std::byte> bytes) const;

  /// A page may be read only after one of these, and `verify` throws unless it came back unchanged.
  void expect(Index offset, std::span<const std::byte> bytes);
  void expect_zeros(Index offset, Index bytes);
  void verify(Index offset, std::span<const std::byte> bytes) const;

  [[noreturn]] void fail(const std::string& action, int error) const;

 private:
  struct Descriptor {
    int number = -1;
    ~Descriptor();
  };

  void create();
  void reserve() const;
  void try_direct_io();
  Index size() const;
  [[noreturn]] void fail(const std::string& action, const std::string& cause) const;

  std::string folder_;
  std::span<Checksum> checksums_;
  Descriptor descriptor_;
  bool direct_ = false;
};

}  // namespace lockstep
