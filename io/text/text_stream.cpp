#include "io/text/text_stream.hpp"

#include <fmt/core.h>
#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "io/text/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

const char* wide_encoding(std::string_view start) {
  using namespace std::string_view_literals;
  if (start.starts_with("\xff\xfe\0\0"sv)) return "UTF-32LE";
  if (start.starts_with("\0\0\xfe\xff"sv)) return "UTF-32BE";
  if (start.starts_with("\xff\xfe")) return "UTF-16LE";
  if (start.starts_with("\xfe\xff")) return "UTF-16BE";
  // With no mark, the first character tells if it is ASCII.
  if (start.size() < 2 || (start[0] == 0) == (start[1] == 0)) return nullptr;
  return start[0] == 0 ? "UTF-16BE" : "UTF-16LE";
}

const char* binary_kind(std::string_view start) {
  using namespace std::string_view_literals;
  for (const auto& [magic, kind] :
       {std::pair{"PAR1\x15"sv, "Parquet data, which must be a plain file"},
        {"PK\3\4", "a ZIP archive or a spreadsheet; unpack it, or save it as CSV"},
        {"\3757zXZ", "xz data; unpack it, or use gzip or zstd"},
        {"BZh91AY", "bzip2 data; unpack it, or use gzip or zstd"},
        {"ARROW1\0"sv, "an Arrow file; save it as Parquet or JSON lines"},
        {"\xff\xff\xff\xff", "an Arrow stream; save it as Parquet or JSON lines"},
        {"version https://git-lfs", "a Git LFS pointer; run 'git lfs pull'"}}) {
    if (start.starts_with(magic)) return kind;
  }
  return nullptr;
}

}  // namespace

TextStream::TextStream(const Path& path, LineEnds line_ends) : bytes_(path), line_ends_(line_ends) {
  choose_encoding();
  if (peek(byte_order_mark.size()).starts_with(byte_order_mark)) skip(byte_order_mark.size());
}

void TextStream::choose_encoding() {
  while (raw_.size() < 32 && bytes_.read_more(raw_)) {
  }
  if (const char* kind = binary_kind(raw_)) {
    throw InputError(fmt::format("{}: expected text, found {}", path().string(), kind));
  }
  encoding_ = wide_encoding(raw_);
  if (encoding_ != nullptr) {
    iconv_t converter = iconv_open("UTF-8", encoding_);
    if (reinterpret_cast<std::intptr_t>(converter) == -1) {
      refuse(fmt::format("this system cannot convert {}; save the file as UTF-8", encoding_));
    }
    converter_.reset(converter, iconv_close);
  }
  append(convert());
}

// Leaves a character that is not complete yet in `raw_`.
std::string TextStream::convert() {
  if (!converter_) return std::exchange(raw_, {});
  std::string text(2 * raw_.size(), 0);
  char* from = raw_.data();
  char* to = text.data();
  std::size_t left = raw_.size();
  std::size_t room = text.size();
  const bool stopped = iconv(converter_.get(), &from, &left, &to, &room) == std::string::npos;
  const bool is_broken = stopped && (errno != EINVAL || has_ended_);
  text.resize(text.size() - room);
  raw_.erase(0, raw_.size() - left);
  if (!is_broken) return text;
  append(text);
  refuse(fmt::format("expected {} text, found a broken character or binary data", encoding_),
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
