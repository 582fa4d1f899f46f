#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

inline constexpr std::array<std::string_view, 5> template_names{"auto", "none", "alpaca", "chatml",
                                                                "chatml-tools"};

/// Which tokenizer and chat template turn text into tokens.
struct EncoderSettings {
  std::string chat_template = "auto";  ///< One of `template_names`, a file or a folder.
  bool parses_special_tokens = false;
  std::filesystem::path tokenizer_folder = {};  ///< An adapter's, if it brings a tokenizer.
  std::string template_text = {};               ///< From a token file; it replaces `chat_template`.
  /// Files, records and chats become the rows that release 0.1 made of them, for its runs.
  bool follows_first_release = false;
  std::string template_args = {};                        ///< A JSON object, or empty.
  std::optional<std::chrono::year_month_day> date = {};  ///< For `strftime_now`.
  bool date_matters = false;                             ///< Resolved from the template.
  /// The user has said whether the spellings of special tokens are those tokens.
  bool has_chosen_parsing = false;
  /// Special tokens that the user adds. Their spellings in users' text always become tokens.
  std::vector<std::string> added_tokens = {};

  std::filesystem::path tokenizer_in(const std::filesystem::path& model_folder) const {
    return tokenizer_folder.empty() ? model_folder : tokenizer_folder;
  }

  bool names_template() const { return chat_template != "auto" || !template_text.empty(); }
  bool uses_template_file() const { return std::ranges::count(template_names, chat_template) == 0; }
};

}  // namespace lockstep
