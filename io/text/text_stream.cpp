#include "io/text/text_stream.hpp"

#include <fmt/core.h>
#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "io/text/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep {

TextStream::TextStream(const Path& path, LineEnds line_ends) : bytes_(path), line_ends_(line_ends) {
  while (raw_.size() < 2 && bytes_.read_more(raw_)) {
  }
  if (raw_.starts_with("\xff\xfe") || raw_.starts_with("\xfe\xff")) {
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if (reinterpret_cast<std::intptr_t>(converter) == -1) {
      refuse("this system cannot convert UTF-16; save the file as UTF-8");
    }
    from_utf16_.reset(converter, iconv_close);
  }
  append(convert());
  // Both of these are valid UTF-8, and would be trained on.
  if (peek(4).substr(0, 4).find('\0') != std::string_view::npos) {
    refuse("expected UTF-8, or UTF-16 with its byte-order mark, found a zero byte");
  }
  constexpr std::string_view lfs_pointer = "version https://git-lfs";
  if (peek(lfs_pointer.size()).starts_with(lfs_pointer)) {
    refuse("expected text, found a Git LFS pointer; run 'git lfs pull'");
  }
  if (peek(byte_order_mark.size()).starts_with(byte_order_mark)) skip(byte_order_mark.size());
}

// Leaves a character that is not complete yet in `raw_`.
std::string TextStream::convert() {
  if (!from_utf16_) return std::exchange(raw_, {});
  std::string text(2 * raw_.size(), 0);
  char* from = raw_.data();
  char* to = text.data();
  std::size_t left = raw_.size();
  std::size_t room = text.size();
  const bool stopped = iconv(from_utf16_.get(), &from, &left, &to, &room) == std::string::npos;
  const bool is_broken = stopped && (errno != EINVAL || has_ended_);
  text.resize(text.size() - room);
  raw_.erase(0, raw_.size() - left);
  if (!is_broken) return text;
  append(text);
  refuse("expected UTF-16 text, found a broken character or binary data",
         std::count(text_.begin() + start_, text_.end(), '\n'));
}

void TextStream::append(std::string_view text) {
  while (line_ends_ == LineEnds::plain && !text.empty()) {
    if (std::exchange(follows_return_, false) && text.front() == '\n') text.remove_prefix(1);
    const std::size_t end = text.find('\r');
    if (end == std::string_view::npos) break;
    text_.append(text.substr(0, end)) += '\n';
    text.remove_prefix(end + 1);
    follows_return_ = true;
  }
  text_ += text;
}

bool TextStream::read_more() {
  if (has_ended_) return false;
  if (start_ > text_.size() / 2) text_.erase(0, std::exchange(start_, 0));
  has_ended_ = !bytes_.read_more(raw_);
  append(convert());
  return !has_ended_;
}

std::string_view TextStream::peek(std::size_t count) {
  while (text_.size() - start_ < count && read_more()) {
  }
  return std::string_view(text_).substr(start_);
}

std::string_view TextStream::peek_beyond(std::size_t seen) {
  if (seen > longest_record) {
    refuse(fmt::format("the record is over {} MiB long", longest_record >> 20));
  }
  return peek(seen + 1).substr(0, longest_record + 1);
}

void TextStream::skip(std::size_t count) {
  const std::string_view skipped = std::string_view(text_).substr(start_, count);
  for (std::size_t at = 0; (at = skipped.find('\n', at)) != std::string_view::npos; ++at) ++line_;
  start_ += skipped.size();
}

std::optional<TextStream::Line> TextStream::next_line() {
  for (;;) {
    std::string_view ahead;
    std::size_t end = std::string_view::npos;
    while (end == std::string_view::npos) {
      const std::size_t seen = ahead.size();
      ahead = peek_beyond(seen);
      end = ahead.size() == seen ? seen : ahead.find('\n', seen);
    }
    if (ahead.empty()) return std::nullopt;
    // Files joined with `cat` have a mark on later lines too.
    const Line line{without_mark(ahead.substr(0, end)), line_};
    skip(end + 1);
    if (!trimmed(line.text).empty()) return line;
  }
}

void TextStream::refuse(const std::string& problem, Index lines_ahead) const {
  throw InputError(fmt::format("{} line {}: {}", path().string(), line_ + lines_ahead, problem));
}

}  // namespace lockstep
