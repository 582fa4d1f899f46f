#pragma once

#include <string>
#include <string_view>

/// Puts users' text into a shell's commands and into Markdown, so that it stays text.
namespace lockstep {

/// One word for bash or zsh, on one line and with no invisible character.
std::string shell_word(std::string_view text);
/// The same, but a path in the home folder starts with `~`, which keeps the user's name out.
std::string shell_word_from_home(const std::string& text);
std::string with_tilde_for_home(const std::string& path);

std::string markdown_code(std::string_view text);
std::string markdown_block(std::string_view language, std::string_view lines);

}  // namespace lockstep
