#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "io/system/byte_stream.hpp"

namespace lockstep {

/// The most that one line, row or record of a data file may take.
inline constexpr std::size_t longest_record = std::size_t{64} << 20;

/// A file's text, unpacked and without its byte-order mark. UTF-16 that starts with its mark
/// becomes UTF-8; whether other bytes are UTF-8 is for the caller to check.
class TextStream {
 public:
  enum class LineEnds { plain, as_saved };

  explicit TextStream(const Path& path, LineEnds line_ends = LineEnds::plain);

  /// What lies ahead: at least `count` bytes, unless the file ends. Valid until the next peek.
  std::string_view peek(std::size_t count);
  /// For a record that goes on past the `seen` bytes ahead. Refuses one that is too long.
  std::string_view peek_beyond(std::size_t seen);
  void skip(std::size_t count);

  struct Line {
    std::string_view text;
    Index number;
  };
  /// The next that is not blank.
  std::optional<Line> next_line();

  const Path& path() const { return bytes_.path(); }
  Index line() const { return line_; }
  Index position() const { return bytes_.position(); }
  /// Throws an input error about the current line, or one so many further on.
  [[noreturn]] void refuse(const std::string& problem, Index lines_ahead = 0) const;

 private:
  bool read_more();
  std::string convert();
  void append(std::string_view text);

  ByteStream bytes_;
  LineEnds line_ends_;
  std::shared_ptr<void> from_utf16_;
  std::string raw_;
  std::string text_;
  std::size_t start_ = 0;
  Index line_ = 1;
  bool follows_return_ = false;
  bool has_ended_ = false;
};

}  // namespace lockstep
