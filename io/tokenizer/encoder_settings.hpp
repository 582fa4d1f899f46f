#pragma once

#include <filesystem>
#include <string>

namespace lockstep {

/// Which tokenizer and chat template turn text into tokens.
struct EncoderSettings {
  std::string chat_template = "auto";  ///< "auto", "none", "alpaca" or a file.
  bool parses_special_tokens = false;
  std::filesystem::path tokenizer_folder = {};  ///< An adapter's, if it brings a tokenizer.
  std::string template_text = {};               ///< From a token file; it replaces `chat_template`.
  /// Files, records and chats become the rows that release 0.1 made of them, for its runs.
  bool follows_first_release = false;

  std::filesystem::path tokenizer_in(const std::filesystem::path& model_folder) const {
    return tokenizer_folder.empty() ? model_folder : tokenizer_folder;
  }

  bool names_template() const { return chat_template != "auto" || !template_text.empty(); }
  bool uses_template_file() const {
    return chat_template != "auto" && chat_template != "none" && chat_template != "alpaca";
  }
};

}  // namespace lockstep
