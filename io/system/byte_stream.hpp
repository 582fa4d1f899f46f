#pragma once

#include <memory>
#include <string>

#include "io/system/file.hpp"

namespace lockstep {

/// A file or pipe from start to end, unpacked if its first bytes say gzip or zstd.
class ByteStream {
 public:
  class Codec;

  explicit ByteStream(const Path& path);
  ByteStream(ByteStream&&) noexcept;
  ByteStream& operator=(ByteStream&&) = delete;
  ~ByteStream();

  /// Appends some bytes, and says whether there were any.
  bool read_more(std::string& bytes);
  const Path& path() const { return file_.path(); }
  /// In the file as it is stored.
  Index position() const { return position_; }

 private:
  bool read_stored();

  File file_;
  Index position_ = 0;
  std::string stored_;
  std::unique_ptr<Codec> codec_;
  bool is_inside_frame_ = false;
};

}  // namespace lockstep
