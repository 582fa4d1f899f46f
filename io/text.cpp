#include "io/text.hpp"

#include <fmt/core.h>
#include <utf8proc.h>

#include <utility>

#include "model/core/errors.hpp"

namespace lockstep {
namespace {

constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
constexpr std::size_t longest_line = std::size_t{1} << 28;

void refuse_other_encodings(std::string_view start) {
  if (start.starts_with("\x1f\x8b") || start.starts_with("\x28\xb5\x2f\xfd")) {
    throw InputError("expected UTF-8 text, found a compressed file; unpack it first");
  }
  if (start.starts_with("PAR1")) throw InputError("expected UTF-8 text, found a Parquet file");
  const bool has_wide_character = start.substr(0, 2).find('\0') != std::string_view::npos;
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff") || has_wide_character) {
    throw InputError("expected UTF-8 text, found UTF-16 or binary data; save it as UTF-8");
  }
}

std::string_view without_mark(std::string_view text) {
  return text.substr(text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
}

}  // namespace

std::size_t first_character(std::string_view text, char32_t& code_point) {
  utf8proc_int32_t decoded = 0;
  const auto length = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                       std::ssize(text), &decoded);
  code_point = static_cast<char32_t>(decoded);
  return length > 0 ? length : 0;
}

void require_utf8(std::string_view text) {
  char32_t ignored = 0;
  for (std::size_t at = 0; at < text.size();) {
    const auto byte = static_cast<unsigned char>(text[at]);
    const std::size_t length = byte < 0x80 ? 1 : first_character(text.substr(at), ignored);
    if (length == 0) {
      throw InputError(fmt::format("expected UTF-8 text, found 0x{:02X} at byte {}", byte, at + 1));
    }
    at += length;
  }
}

std::string read_text(const Path& path) {
  const std::string contents = read_bytes(path);
  in_context(path.string(), [&] {
    refuse_other_encodings(contents);
    require_utf8(contents);
  });
  return std::string(without_mark(contents));
}

void for_each_line(const Path& path, const std::function<void(std::string_view, Index)>& visit) {
  constexpr Index read_size = Index{1} << 20;
  const File file = File::open(path);
  std::string pending;
  bool more = file.read_more(read_size, pending);
  in_context(path.string(), [&] { refuse_other_encodings(pending); });

  Index number = 1;
  const auto here = [&] { return fmt::format("{} line {}", path.string(), number); };
  std::size_t start = 0;
  std::size_t searched = 0;
  while (more || start < pending.size()) {
    const std::size_t end = std::min(pending.find_first_of("\r\n", searched), pending.size());
    // The byte after a line's end tells CR from CRLF.
    if (more && end + 1 >= pending.size()) {
      pending.erase(0, start);
      searched = end - std::exchange(start, 0);
      if (searched > longest_line) throw InputError(here() + ": the line is over 256 MiB long");
      more = file.read_more(read_size, pending);
      continue;
    }
    // Files joined with `cat` have a mark on later lines too.
    const std::string_view line =
        without_mark(std::string_view(pending).substr(start, end - start));
    if (line.find_first_not_of(" \t") != std::string_view::npos) {
      in_context(here(), [&] {
        require_utf8(line);
        visit(line, number);
      });
    }
    ++number;
    searched = start = end + (pending.compare(end, 2, "\r\n") == 0 ? 2 : 1);
  }
}

std::string with_plain_line_ends(std::string_view text) {
  std::string result;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text.substr(at, 2) != "\r\n") result += text[at] == '\r' ? '\n' : text[at];
  }
  return result;
}

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    char32_t code_point = 0;
    const std::size_t length = first_character(text, code_point);
    const bool is_control = code_point < 0x20 || (code_point >= 0x7f && code_point < 0xa0);
    if (length == 0 || is_control) {
      shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
      text.remove_prefix(1);
    } else {
      shown += text.substr(0, length);
      text.remove_prefix(length);
    }
  }
  return shown;
}

}  // namespace lockstep
