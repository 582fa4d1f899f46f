#include "app/terminal/answer_text.hpp"

#include <cstdio>

#include "io/text/text.hpp"

namespace lockstep {

std::string printable_lines(std::string_view text) {
  std::string shown;
  for (std::size_t end = 0; (end = text.find_first_of("\n\t")) != std::string_view::npos;) {
    const bool is_crlf = end > 0 && text.substr(end - 1, 2) == "\r\n";
    shown += printable(text.substr(0, is_crlf ? end - 1 : end)) + text[end];
    text.remove_prefix(end + 1);
  }
  return shown + printable(text);
}

bool print_unended(const std::string& text) {
  return std::fputs(text.c_str(), stdout) >= 0 && std::fflush(stdout) == 0;
}

void GrowingAnswer::show(std::string_view so_far) {
  // A character that lacks some bytes, a space that punctuation may swallow, and half a line end.
  constexpr std::string_view replacement = "\xef\xbf\xbd";
  while (so_far.ends_with(replacement) || so_far.ends_with(' ') || so_far.ends_with('\r'))
    so_far.remove_suffix(so_far.ends_with(replacement) ? replacement.size() : 1);
  if (!so_far.starts_with(shown_)) return;
  print_unended(printable_lines(so_far.substr(shown_.size())));
  shown_ = so_far;
}

void GrowingAnswer::finish(const std::string& whole) {
  print_unended(whole.starts_with(shown_) ? printable_lines(whole.substr(shown_.size())) + "\n"
                                          : "\n" + printable_lines(whole) + "\n");
}

}  // namespace lockstep
