#include "io/text/text.hpp"

#include <fmt/core.h>
#include <utf8proc.h>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/replace.hpp>

#include <algorithm>

#include "io/text/text_stream.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

std::size_t first_invalid_byte(std::string_view text) {
  char32_t ignored = 0;
  for (std::size_t at = 0; at < text.size();) {
    const auto byte = static_cast<unsigned char>(text[at]);
    const std::size_t length = byte < 0x80 ? 1 : first_character(text.substr(at), ignored);
    if (length == 0) return at;
    at += length;
  }
  return std::string_view::npos;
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
  if (const std::size_t at = first_invalid_byte(text); at != std::string_view::npos) {
    throw InputError(fmt::format("expected UTF-8 text, found 0x{:02X} at byte {}",
                                 static_cast<unsigned char>(text[at]), at + 1));
  }
}

void require_utf8(std::string_view text, const Path& file, Index first_line) {
  const std::size_t at = first_invalid_byte(text);
  if (at == std::string_view::npos) return;
  const Index line = first_line + std::count(text.begin(), text.begin() + at, '\n');
  in_context(fmt::format("{} line {}", file.string(), line),
             [&] { require_utf8(text.substr(text.rfind('\n', at) + 1)); });
}

std::string read_text(const Path& path, std::size_t most_bytes) {
  TextStream stream(path, TextStream::LineEnds::as_saved);
  const std::string_view text = stream.peek(most_bytes + 1);
  if (text.size() > most_bytes) {
    throw InputError(
        fmt::format("{}: the file is over {} MiB long", path.string(), most_bytes >> 20));
  }
  require_utf8(text, path, 1);
  return std::string(text);
}

void for_each_line(const Path& path, const std::function<void(std::string_view, Index)>& visit) {
  TextStream stream(path);
  while (const auto line = stream.next_line()) {
    require_utf8(line->text, path, line->number);
    in_context(fmt::format("{} line {}", path.string(), line->number),
               [&] { visit(line->text, line->number); });
  }
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  return text.substr(0, text.find_last_not_of(spaces) + 1);
}

std::vector<std::string> split_at_commas(std::string_view text) {
  std::vector<std::string> parts;
  for (std::size_t at = 0, end = 0; end != std::string_view::npos; at = end + 1) {
    end = text.find(',', at);
    parts.emplace_back(trimmed(text.substr(at, end - at)));
  }
  return parts;
}

std::string in_lower_case(std::string_view text) {
  return boost::to_lower_copy(std::string(text), std::locale::classic());
}

std::string with_plain_line_ends(std::string_view text) {
  std::string plain = boost::replace_all_copy(std::string(text), "\r\n", "\n");
  std::ranges::replace(plain, '\r', '\n');
  return plain;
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
