#pragma once

#include <memory>
#include <streambuf>
#include <string>

#include "io/system/file.hpp"

namespace lockstep {

/// A file or pipe from start to end, unpacked if its first bytes say gzip or zstd. Packed data that
/// is cut off or fails its checksum is an input error; files joined with `cat` are read whole.
class ByteStream {
 public:
  explicit ByteStream(const Path& path);

  /// Appends some bytes, and says whether there were any.
  bool read_more(std::string& bytes);
  const Path& path() const;
  /// In the file as it is stored.
  Index position() const;

 private:
  struct Stored;

  std::shared_ptr<Stored> stored_;
  std::unique_ptr<std::streambuf> unpacked_;
};

}  // namespace lockstep
