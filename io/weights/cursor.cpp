#include "io/weights/cursor.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/weights/stored_tensor.hpp"
#include "model/core/errors.hpp"

namespace lockstep {

FileCursor::FileCursor(const File& file, Index begin, Index end)
    : file_(file), end_(std::clamp<Index>(end, 0, file.size())) {
  skip(begin);
}

void FileCursor::skip(Index count) {
  if (count < 0 || count > left()) {
    throw InputError(
        fmt::format("the file is cut off or damaged: expected {} bytes at byte {}, found {}",
                    static_cast<std::uint64_t>(count), position_, left()));
  }
  position_ += count;
}

std::string_view FileCursor::bytes(Index count) {
  constexpr Index usual_read = 4096;
  const Index start = position_;
  skip(count);
  if (count > longest_weights_header) throw InputError("a field is over 16 MiB long");
  if (buffer_.empty() || position_ > buffer_start_ + std::ssize(buffer_)) {
    buffer_start_ = start;
    buffer_.resize(std::clamp(usual_read, count, end_ - start));
    file_.read_at(start, std::as_writable_bytes(std::span(buffer_)));
  }
  return std::string_view(buffer_).substr(start - buffer_start_, count);
}

std::uint64_t FileCursor::number(int width) {
  std::uint64_t value = 0;
  int shift = 0;
  for (const unsigned char byte : bytes(width)) {
    value |= std::uint64_t{byte} << shift;
    shift += 8;
  }
  return value;
}

}  // namespace lockstep
