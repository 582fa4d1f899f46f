#include "app/export/quoting.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "io/text/unicode.hpp"

namespace lockstep {
namespace {

/// Some readers end a line at such characters, and others turn the text around.
std::string with_visible_escapes(std::string_view text) {
  std::string shown;
  unicode::for_each_character(text, [&](const unicode::Character& character) {
    const std::string_view kind =
        character.code == unicode::stray_byte ? "Cc" : unicode::category(character.code);
    if (kind != "Cc" && kind != "Cf" && kind != "Zl" && kind != "Zp") {
      shown += character.bytes;
      return;
    }
    for (const unsigned char byte : character.bytes) shown += fmt::format("\\x{:02x}", byte);
  });
  return shown;
}

/// More backticks than the text has in a row.
std::string fence_for(std::string_view text, std::size_t shortest) {
  std::string fence(shortest, '`');
  while (text.find(fence) != std::string_view::npos) fence += '`';
  return fence;
}

}  // namespace

std::string shell_word(std::string_view text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("+,-./:@_").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  if (with_visible_escapes(text) == text)
    return "'" + unicode::replaced(text, "'", R"('\'')") + "'";
  const std::string escaped =
      unicode::replaced(unicode::replaced(text, "\\", R"(\\)"), "'", R"(\')");
  return "$'" + with_visible_escapes(escaped) + "'";
}

std::string with_tilde_for_home(const std::string& path) {
  const char* variable = std::getenv("HOME");
  const std::string home = Path(variable == nullptr ? "/" : variable) / "";
  const bool is_inside = home.size() > 1 && home.starts_with('/') && path.starts_with(home);
  return is_inside ? "~/" + path.substr(home.size()) : path;
}

std::string shell_word_from_home(const std::string& text) {
  const std::string shortened = with_tilde_for_home(text);
  return shortened == text ? shell_word(text) : "~/" + shell_word(shortened.substr(2));
}

std::string markdown_code(std::string_view text) {
  const std::string shown = with_visible_escapes(text);
  const std::string fence = fence_for(shown, 1);
  const bool needs_padding = shown.empty() || fence.size() > 1 || trimmed(shown) != shown;
  return fmt::format("{0}{1}{2}{1}{0}", fence, needs_padding ? " " : "", shown);
}

std::string markdown_block(std::string_view language, std::string_view lines) {
  return fmt::format("{0}{1}\n{2}{3}{0}\n", fence_for(lines, 3), language, lines,
                     lines.ends_with('\n') ? "" : "\n");
}

}  // namespace lockstep
