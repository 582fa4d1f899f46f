#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "io/system/file.hpp"

namespace lockstep {

/// Reads fields one after another from a range of a file. Passing its end is an input error.
class FileCursor {
 public:
  FileCursor(const File& file, Index begin, Index end);

  Index position() const { return position_; }
  Index left() const { return end_ - position_; }

  void skip(Index count);
  /// Valid until the next call.
  std::string_view bytes(Index count);
  /// Unsigned and little-endian.
  std::uint64_t number(int width);

 private:
  const File& file_;
  Index position_ = 0;
  Index end_;
  Index buffer_start_ = 0;
  std::string buffer_;
};

}  // namespace lockstep
